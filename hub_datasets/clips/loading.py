"""Choosing the `ClipSource` implementation for a stored dataset."""

from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.mugen.samples import load_art_for_model
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.videos.clip_format import KIND

from .base import ClipSource
from .game import GameClipSource
from .video import VideoClipSource


def open_clip_source(
    data: PathLike | ShardFolder | ClipSource, art: Art | None = None, model_art: str | None = None
) -> ClipSource:
    """Open a dataset of game clips or of imported videos.

    Args:
        data: A directory, a Hub id, or an opened dataset. A `ClipSource` keeps its art unless `art` is passed.
        art: An art pack to render game clips with, instead of the one that the dataset records.
        model_art: The `config.art` of the model that will read the clips. Game clips in other art are an error,
            unless `art` is passed. Any model may read imported videos.

    Returns:
        A `GameClipSource` or a `VideoClipSource`.
    """
    if isinstance(data, ClipSource):
        if art is None and model_art is None:
            return data
        data = data.shards
    shards = data if isinstance(data, ShardFolder) else ShardFolder.open(data)
    if shards.manifest.kind != KIND:
        next_step = "Pass the output of `data play --clips`, `data import-mugen` or `data import-videos`."
        shards.manifest.require_kind(("clips",), shards.location, next_step)
        return GameClipSource(shards, load_art_for_model(shards, art, None if model_art == "none" else model_art))
    source = VideoClipSource(shards)
    if art is not None:
        source.require_game_state(f"art={art!s:.100}")
    return source
