"""The metrics as `evaluate` modules. Each subdirectory loads with `evaluate.load` and can be published as a Space."""

from pathlib import Path
from typing import Any

import evaluate

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import is_hub_id

METRICS_DIRECTORY = Path(__file__).parent
METRICS = tuple(sorted(app.parent.name for app in METRICS_DIRECTORY.glob("*/app.py")))


def load_metric(name: str, **options: Any) -> evaluate.EvaluationModule:
    """Load a metric module.

    Args:
        name: A name in `METRICS`, or the Hub id of a Space, whose script is then executed locally.
        **options: Arguments of `evaluate.load`, such as `num_process` and `process_id`.

    Returns:
        The module.
    """
    # keep_in_memory prevents concurrent programs from colliding in evaluate's cache files.
    options = {"keep_in_memory": options.get("num_process", 1) == 1} | options
    if not is_hub_id(name):
        check_choice("metric", name, METRICS)
        return evaluate.load(str(METRICS_DIRECTORY / name), **options)
    try:
        return evaluate.load(name, **options)
    except FileNotFoundError:
        raise MugenStoryError(
            f"{name} was not found as a metric on the Hub. Check the name, the connection, and `hf auth login`."
        ) from None
