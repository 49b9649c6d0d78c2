"""Export of a metric module as a Hugging Face Space."""

import re
from importlib.util import find_spec
from pathlib import Path

from mugen_story import space_export
from mugen_story.cards import INSTALL_NOTE, join_paragraphs, load_card, save_card
from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.uploads import Artifact, link_file

from . import METRICS, METRICS_DIRECTORY


def create_metric_artifact(name: str, repo_id: str) -> Artifact:
    """Prepare a metric for upload.

    Args:
        name: A name in `METRICS`.
        repo_id: Hub id of the Space. Its last component becomes the name of the metric script.

    Returns:
        The artifact that writes the Space's files.

    Raises:
        MugenStoryError: If the Space's name contains a dot, or would shadow `app` or an installed module.
    """
    check_choice("metric", name, METRICS)
    # `evaluate.load` imports the script that is named after the Space, and that script is next to app.py.
    script_name = repo_id.rpartition("/")[2]
    if script_name != name and (script_name == "app" or "." in script_name or find_spec(script_name)):
        raise MugenStoryError(
            f"The Space's name becomes a Python module name, and {script_name!r} is invalid or in use. Call it {name}."
        )

    def write_files(output_directory: Path, repo_id: str) -> None:
        space_export.write_space(METRICS_DIRECTORY / name, output_directory)
        if script_name != name:
            link_file(METRICS_DIRECTORY / name / f"{name}.py", output_directory / f"{script_name}.py")
        card = load_card(output_directory)
        text = re.sub(r"ms\.load_metric\(.*", f'ms.load_metric("{repo_id}")  # or evaluate.load', card.text)
        card.text = join_paragraphs(text, INSTALL_NOTE)
        save_card(card, output_directory)

    return Artifact("space", write_files, space_export.DELETE_PATTERNS, space_export.INDEX_FILES)
