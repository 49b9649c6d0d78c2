"""The Hub fields of `TrainingArguments`. They do not affect training, so they are excluded from `run.json`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from mugen_story.uploads import Destination

from .recipe import Recipe, parse_flags

logger = logging.getLogger(__name__)


@dataclass
class HubArguments:
    """Where to upload the trained model.

    Args:
        push_to_hub: Whether to upload it.
        hub_model_id: The repository. By default, the name of the output directory.
        hub_private_repo: Whether a new repository is private.
        hub_token: The access token. By default, that of the logged-in user.
        hub_revision: The branch to commit to.
    """

    push_to_hub: bool = False
    hub_model_id: str | None = None
    hub_private_repo: bool | None = None
    hub_token: str | None = None
    hub_revision: str | None = None


def extract_hub_arguments(
    recipe: Recipe, flags: Sequence[str], output_directory: Path
) -> tuple[Recipe, list[str], Destination | None]:
    """Separate the fields of `HubArguments` from the other training arguments.

    Args:
        recipe: Its `training` section may contain Hub fields.
        flags: Command-line arguments, which override the recipe.
        output_directory: Provides the default repository name.

    Returns:
        `recipe` and `flags` without the Hub fields, and the upload destination, which is None without `push_to_hub`.
    """
    hub_names = {field.name for field in fields(HubArguments)}
    hub_flags, training_flags = list[str](), list[str]()
    is_hub_flag = False
    for argument in flags:
        if match := re.match(r"--([\w-]+)", argument):  # a value belongs to the preceding flag
            is_hub_flag = match[1].replace("-", "_") in hub_names
        (hub_flags if is_hub_flag else training_flags).append(argument)
    hub_settings = {name: value for name, value in recipe.training.items() if name in hub_names}
    hub_arguments = parse_flags(HubArguments, hub_settings, hub_flags)
    recipe = replace(recipe, training={name: value for name, value in recipe.training.items() if name not in hub_names})
    if not hub_arguments.push_to_hub:
        if hub_arguments.hub_model_id:
            logger.warning("hub_model_id=%s has no effect without --push-to-hub.", hub_arguments.hub_model_id)
        return recipe, training_flags, None
    destination = Destination(
        hub_arguments.hub_model_id or output_directory.resolve().name,
        hub_arguments.hub_private_repo,
        token=hub_arguments.hub_token,
        revision=hub_arguments.hub_revision,
    )
    return recipe, training_flags, destination
