"""The CLI's entry point: command registration, process-wide settings, and one-line error messages."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from mugen_story import __version__
from mugen_story.errors import MugenStoryError

from . import apps, data, evaluate, models, publish, render, story

GOMP_SPIN_COUNT = "10000"

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(models.quickstart)
app.add_typer(data.app, name="data")
app.command()(render.render)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(models.train)
app.command()(models.generate)
app.command()(story.story)
app.command()(models.search)
app.command()(models.convert)
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(apps.app)
app.add_typer(publish.app, name="publish")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Generate datasets with the MUGEN game, train models on them, and generate video from text."""


def _configure_process() -> None:
    # Importing torch and transformers creates about a million objects. With the default settings, the garbage
    # collector traverses them repeatedly, and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # OpenMP threads busy-wait for each other. The default spin count stalls torch on a machine with other load.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", GOMP_SPIN_COUNT)
    # torch reads this when it is imported. Operators without an MPS kernel then run on the CPU.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    # The Hub libraries show a progress bar for every small file, which obscures other output. Uploads keep theirs.
    if sys.argv[1:2] != ["publish"] or "--dry-run" in sys.argv:
        for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(name, "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal's encoding may lack a caption's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("mugen_story")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)


def main() -> None:
    """Run the command in `sys.argv`. A `MugenStoryError` or an `OSError` exits with one line and status 1."""
    _configure_process()
    try:
        app()
    except MugenStoryError as error:
        sys.exit("Error: " + " ".join(str(error).splitlines()))
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, its permissions and the free space, then run the command again.")
