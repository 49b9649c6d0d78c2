"""Measure time and peak memory of every command, Python entry point and demo tab, at one size and at ten times that.

Results are saved incrementally, so the same command resumes. Delete the directory to measure again, with a new seed.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from string import Formatter

from timing import print_header, print_row
from workloads.entries import ENTRIES, FULL_SIZE, FULL_SIZE_ENTRIES, Entry
from workloads.measurement import CommandFailedError, Cost, measure_command

_COLUMNS = ("Wall s", "CPU s", "Peak MB")
_REQUIRE_CUDA = "import torch; raise SystemExit(not torch.cuda.is_available())"


class ScaledRun:
    """Runs entries at `scale` times their size, and stores their outputs and costs in `directory`."""

    def __init__(self, entries: Sequence[Entry], directory: Path, scale: int, seed: int) -> None:
        self.entries = {entry.key: entry for entry in entries}
        self.directory = directory
        self.scale = scale
        self.seed = seed

    def get_cost(self, entry: Entry) -> Cost:
        """Return the saved cost of `entry`, or measure it after running the entries that it depends on."""
        output_directory, cost_path = self.directory / entry.key, self.directory / f"{entry.key}.json"
        if cost_path.exists():
            return Cost(*json.loads(cost_path.read_text()))
        placeholders = {"out": entry.key, "n": (entry.size or 0) * self.scale, "seed": self.seed}
        for _, key, _, _ in Formatter().parse(entry.command):
            if key in self.entries:
                self.get_cost(self.entries[key])
                placeholders[key] = key
        shutil.rmtree(output_directory, ignore_errors=True)  # a command that resumes would appear faster
        output_directory.mkdir(parents=True)
        cost = measure_command(entry.command.format(**placeholders), self.directory)
        cost_path.write_text(json.dumps(cost))
        return cost


def _load_or_create_seed(directory: Path) -> int:
    if not (path := directory / "seed.txt").exists():
        if any(directory.glob("*")):
            sys.exit(f"{directory} is not empty, and has no seed.txt. Pass a new or empty directory as --folder.")
        directory.mkdir(parents=True, exist_ok=True)
        path.write_text(str(random.randrange(10**9)))
    return int(path.read_text())


def _print_table(entries: Sequence[Entry], runs: Sequence[ScaledRun]) -> list[str]:
    """Measure and print each entry. Return the error messages of those that failed."""
    headers = [f"{name}, {run.scale}x" if run.scale > 1 else name for run in runs for name in _COLUMNS]
    print_header("Work", "Size", *headers)
    failures = []
    for entry in entries:
        if entry.required_module and not find_spec(entry.required_module):
            print(f"Skipped {entry.name}, which requires {entry.required_module}.", file=sys.stderr)
            continue
        try:
            applicable_runs = runs if entry.size else runs[:1]
            cells = [cell for run in applicable_runs for cell in run.get_cost(entry).format_cells()]
        except CommandFailedError as error:
            failures.append(str(error))
            cells = ["failed"]
        unit = entry.unit.removesuffix("s") if entry.size == 1 else entry.unit
        size = f"{entry.size:,} {unit}" if entry.size else ""
        print_row(entry.name, size, *cells, *[""] * (len(headers) - len(cells)))
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", metavar="NAME", help='prefixes of row names, such as "data play" or demo')
    parser.add_argument(
        "--full-size", action="store_true", help=f"build, verify and stream {FULL_SIZE:,} clips instead"
    )
    parser.add_argument(
        "--folder", dest="directory", type=Path, default=Path("build/commands"), help="default: %(default)s"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: cuda, if available")
    args = parser.parse_args()
    # This process never imports torch, because its memory would count toward each command's peak.
    if args.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif args.device == "cuda" and subprocess.call([sys.executable, "-c", _REQUIRE_CUDA]):
        parser.error("--device cuda requires a GPU, and torch finds none. Use --device cpu.")
    entries, scales = (FULL_SIZE_ENTRIES, {"full": 1}) if args.full_size else (ENTRIES, {"1x": 1, "10x": 10})
    rows = [entry for entry in entries if not entry.is_input]
    for name in args.only or ():
        if not any(entry.name.startswith(name) for entry in rows):
            parser.error(f"--only {name!r} matches no row. Choose from: {'; '.join(entry.name for entry in rows)}")
    seed = _load_or_create_seed(args.directory)
    print(f"Seed {seed}, in {args.directory}.", file=sys.stderr)
    runs = [ScaledRun(entries, args.directory / name, scale, seed) for name, scale in scales.items()]
    failures = _print_table([entry for entry in rows if entry.name.startswith(tuple(args.only or [""]))], runs)
    sys.exit("\n".join(dict.fromkeys(failures)) or None)


if __name__ == "__main__":
    main()
