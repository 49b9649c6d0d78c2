"""Select the pipeline class of a saved pipeline."""

from mugen_story.files import PathLike

from ..loading import wrap_load_errors
from .model_index import read_index
from .pipeline_mugen import MugenPipeline
from .pipeline_story import StoryPipeline
from .pipeline_utils import BasePipeline, find_pipeline


def get_pipeline_class(path: PathLike) -> type[BasePipeline]:
    """Read the class name in a pipeline's `model_index.json`.

    Args:
        path: A local directory or a Hub id.

    Returns:
        `StoryPipeline` if the index names it, and otherwise `MugenPipeline`.
    """
    with wrap_load_errors(path):
        directory, _ = find_pipeline(path, "generator")
        class_name = read_index(directory)["_class_name"]
    return StoryPipeline if class_name == "StoryPipeline" else MugenPipeline
