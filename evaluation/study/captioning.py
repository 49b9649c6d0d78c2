"""The captioning study, which collects manual captions with MUGEN's protocol and adds them to a dataset."""

import io
from collections import defaultdict
from collections.abc import Collection
from functools import partial

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art, ArtPack
from mugen_story.hub_datasets.clips.game import GameClipSource
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.game.rules import MONSTERS
from mugen_story.hub_datasets.mugen.captions import add_manual_texts, find_unknown_ids
from mugen_story.hub_datasets.shards.dataset import ShardFolder

from .building import ClipWriter, sample_without_replacement, validate_study_options, write_study
from .storage import Item, Study
from .tasks import CAPTION
from .votes import read_votes

_CHARACTER_SPRITES = {"Mugen": "mugen/stand", "coin": "tiles/coin", "gem": "tiles/gem"}
_CHARACTER_SPRITES |= {name: f"monsters/{name}" for name in MONSTERS}


def build_caption_study(
    data: PathLike,
    output_directory: PathLike,
    *,
    split: str = "train",
    max_items: int = 100,
    raters_per_item: int = 1,
    seed: int = 0,
    size: int = 384,
    art: Art | None = None,
) -> Study:
    """Build a study in which raters caption clips. The clips with the fewest manual captions are selected first.

    Args:
        data: A dataset of clips.
        output_directory: A new or empty directory.
        split: The split to select clips from.
        max_items: The maximum number of clips.
        raters_per_item: The number of captions to collect per clip.
        seed: The seed of the clip selection and of each rater's item order.
        size: The frame size of game clips, in pixels. Imported videos keep their stored size.
        art: The art pack to render with. Defaults to the dataset's.

    Returns:
        The study in `output_directory`.
    """
    validate_study_options(max_items=max_items, raters_per_item=raters_per_item, seed=seed)
    source = open_clip_source(data, art)
    clips = source.load_clips(split)

    def create_item(row_index: int, writer: ClipWriter) -> Item:
        clip = clips[row_index]
        video = clip.read_video(source.size or size)
        return Item(id=clip.id, task=CAPTION, given=writer.write("given", video, source.fps))

    caption_counts = [len(clip.manual_texts) for clip in clips]
    shuffled_indices = sample_without_replacement(range(len(clips)), len(clips), seed)
    selected_indices = sorted(shuffled_indices, key=lambda index: caption_counts[index])[:max_items]
    portraits = {}
    if isinstance(source, GameClipSource):
        portraits = {name: _encode_portrait(source.pack, sprite) for name, sprite in _CHARACTER_SPRITES.items()}
    return write_study(
        output_directory,
        [partial(create_item, index) for index in selected_indices],
        protocol="captions",
        raters_per_item=raters_per_item,
        seed=seed,
        metadata={"dataset": source.shards.digest, "split": split, "art": source.art},
        portraits=portraits,
    )


def _encode_portrait(pack: ArtPack, sprite_name: str) -> bytes:
    image = pack.load_image(sprite_name)
    image = image.crop(image.getbbox())
    image.thumbnail((96, 96))
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def attach_study_captions(
    study_directory: PathLike,
    data: PathLike,
    output_directory: PathLike,
    *,
    excluded_raters: Collection[str] = (),
    workers: int | None = None,
) -> ShardFolder:
    """Write a copy of a dataset with a study's captions added to its `manual_texts`.

    Args:
        study_directory: A captioning study.
        data: The dataset that the study was built from.
        output_directory: A new or empty directory.
        excluded_raters: Raters whose captions are omitted.
        workers: The number of worker processes, or None for the default.

    Returns:
        The new dataset.
    """
    study = Study.open(study_directory)
    if study.protocol != "captions":
        raise MugenStoryError(
            f"{study_directory} has protocol {study.protocol!r}, which collects votes, not captions. "
            "Pass a study from `study build captions`."
        )
    votes, excluded_votes = read_votes(study, excluded_raters)
    captions_by_id: dict[str, list[str]] = defaultdict(list)
    for vote in votes:
        captions_by_id[study.items[vote.item].id].append(vote.answers[CAPTION])
    shards = open_clip_source(data).shards
    if unknown_ids := find_unknown_ids(shards, captions_by_id):
        raise MugenStoryError(
            f"{data} has no clip with id {min(unknown_ids)!r}. Pass the dataset that the study was built from."
        )
    return add_manual_texts(shards, captions_by_id, output_directory, len(excluded_votes), workers)
