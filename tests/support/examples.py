"""Runs scripts of `examples/` in this process. As a script, it runs the JSON list of commands in its argument."""

import json
import sys
from runpy import run_path
from unittest import mock

from support import ROOT


def run_example(name, *arguments):
    """Run `examples/<name>.py` as the main module, and return its global variables."""
    path = str(ROOT / f"examples/{name}.py")
    with mock.patch("sys.argv", [path, *map(str, arguments)]):
        return run_path(path, run_name="__main__")


if __name__ == "__main__":
    for command in json.loads(sys.argv[1]):
        run_example(*command)
