"""`load_storybench` and `stream_storybench`, which give the same columns for official, custom and engine stories."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from numbers import Real
from typing import Any

import datasets
import orjson

from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.art.packs import Art, ArtPack, load_art_pack
from mugen_story.hub_datasets.art.renderer import MAX_FRAME_SIZE, validate_choices
from mugen_story.hub_datasets.game.players import Player
from mugen_story.hub_datasets.locations import register_location
from mugen_story.hub_datasets.mugen.features import GameView, build_view_options, check_render_options, terminate_value
from mugen_story.hub_datasets.mugen.modalities import check_stored_actions
from mugen_story.hub_datasets.mugen.play import resolve_players
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.mugen.streaming import create_infinite_stream
from mugen_story.hub_datasets.rows import create_rows
from mugen_story.hub_datasets.shards.dataset import ShardFolder, open_dataset
from mugen_story.hub_datasets.shards.manifest import MANIFEST_FILE_NAME, SPLITS, Manifest
from mugen_story.hub_datasets.shards.reader import Members, create_hf_dataset
from mugen_story.hub_datasets.shards.splits import select_rows
from mugen_story.limits import MAX_IMAGE_SIZE
from mugen_story.video_files import Size

from .engine import play_stories
from .features import StoryView, pack_view
from .records import FPS, PROMPT_SIZE, TASKS
from .sources import normalize_split_name

MODALITIES = ("video", "audio", "semantic_map", "actions", "boxes", "episode")
DEFAULT_ENGINE_SIZE = 128
_MIN_FPS, _MAX_FPS = 2, 60  # below 2 fps, a sentence of 0.5 s could have no frame
_STRING, _INT32 = datasets.Value("string"), datasets.Value("int32")
_METADATA_FEATURES = {
    "id": _STRING,
    "texts": datasets.List(_STRING),
    "frames_per_text": datasets.List(_INT32),
    "background": _STRING,
    "labels": datasets.List(datasets.List(_STRING)),
    "caption": _STRING,
    "video_name": _STRING,
    "has_video": datasets.Value("bool"),
    "context_frames": _INT32,
    "start_frames": datasets.List(_INT32),
}


@dataclass(frozen=True)
class StoryRowBuilder:
    """Converts a sample to a row whose media columns hold encoded `StoryView` values.

    Args:
        fps: The frame rate of the row's frame counts and spans.
        views: `(column, variant)` for each media column. `variant` selects a prepared video, "prompt" or "full", and
            is empty for game state.
    """

    fps: float
    views: tuple[tuple[str, str], ...]

    def __call__(self, members: Members) -> dict[str, Any]:
        """Build one row.

        Args:
            members: The sample's files by suffix.

        Returns:
            The row. Its media columns are None if the video is missing.
        """
        record = orjson.loads(members["json"])
        # Rounding up keeps each resampled frame within its sentence.
        context, *spans = (
            (ceil(start * self.fps / record["fps"] - 1e-9), ceil(end * self.fps / record["fps"] - 1e-9))
            for start, end in (record["context"], *record["spans"])
        )
        row = {name: record[name] for name in ("id", "texts", "background", "labels", "caption")}
        row |= {"frames_per_text": [end - start for start, end in spans], "start_frames": [start for start, _ in spans]}
        row |= {"video_name": record["video"], "context_frames": context[1] - context[0]}
        row["has_video"] = "state" in members or bool(record["files"])
        for column, variant in self.views:
            if not row["has_video"] or (column == "context" and not row["context_frames"]):
                row[column] = None
            elif column == "episode":
                row[column] = terminate_value(members["state"])
            else:
                source = members.get("state") or orjson.dumps(record["files"][variant])
                row[column] = terminate_value(pack_view([context] if column == "context" else spans, source))
        return row

    def get_features(self) -> datasets.Features:
        """Return the stored types of the rows, in which media columns are binary."""
        return datasets.Features(_METADATA_FEATURES | {column: datasets.Value("binary") for column, _ in self.views})


def open_stories(path: PathLike | ShardFolder) -> ShardFolder:
    """Open a dataset, and check that it holds stories.

    Args:
        path: A directory, a Hub id, or an opened dataset.

    Returns:
        The dataset.
    """
    stories = open_dataset(path)
    stories.manifest.require_kind(
        ("stories",), stories.location, "Create one with `data stories` or `data import-storybench`."
    )
    return stories


def list_datasets(manifest: Manifest) -> list[str]:
    """List the datasets of a story manifest, whose configs are named `<dataset>-<task>`.

    Args:
        manifest: The manifest.

    Returns:
        The sorted names, such as `["didemo", "oops"]`.
    """
    return sorted({config.split("-")[0] for config in manifest.configs})


def find_config(manifest: Manifest, dataset: str | None, task: str) -> str:
    """Validate a dataset name and a task.

    Args:
        manifest: The manifest of a story dataset.
        dataset: The dataset's name in any letter case, or None if there is only one.
        task: One of `TASKS`.

    Returns:
        The config name, `<dataset>-<task>`.
    """
    names = list_datasets(manifest)
    if dataset is None and len(names) > 1:
        raise MugenStoryError(f"dataset is required, because there are several. Choose from: {', '.join(names)}.")
    dataset = names[0] if dataset is None else dataset.lower()
    check_choice("dataset", dataset, names)
    check_choice("task", task, [task for task in TASKS if f"{dataset}-{task}" in manifest.configs])
    return f"{dataset}-{task}"


def load_storybench(
    path: PathLike | ShardFolder,
    dataset: str | None = None,
    task: str = "story_cont",
    split: str = "validation",
    size: int | Size | None = None,
    fps: float = FPS,
    streaming: bool = False,
    modalities: Collection[str] | None = None,
    art: Art | None = None,
    tracks: Collection[str] = TRACKS,
    *,
    revision: str | None = None,
    token: str | bool | None = None,
    **render_options: Any,
) -> datasets.Dataset | datasets.IterableDataset:
    """Load one task of one story dataset.

    Args:
        path: The output of `data import-storybench` or `data stories`, or its id on the Hub.
        dataset: "didemo", "oops", "uvo" or a custom name. Optional if `path` has only one dataset.
        task: "action_exe", "story_cont" or "story_gen".
        split: "train", "validation" or "test", with the slice syntax of `datasets`, such as "train[:10]".
        size: A side length or `(height, width)` in pixels, for both `context` and `target`. The default is 128 for
            engine stories. For real videos it is 96 by 160 for `context`, and the source's size for `target`.
        fps: The frame rate, from 2 to 60 for engine stories. It must be 8 for real videos.
        streaming: Whether to read shards on demand, instead of indexing them first.
        modalities: "video" adds `context` and `target`. Engine stories also have the target's "audio",
            "semantic_map", "actions" and "boxes", and the complete "episode". By default video and audio, where the
            dataset has them.
        art: The art pack for engine stories. By default the dataset's.
        tracks: The audio tracks for engine stories: "effects", "music" or both.
        revision, token: For a dataset on the Hub, as for `load_mugen`.
        **render_options: For engine stories, as for `load_mugen`.

    Returns:
        One row per record. `context` and `target` are uint8 `(frames, height, width, 3)`, or None if the video is
        missing. `context` is also None for "story_gen".
    """
    check_render_options(render_options)
    stories = open_stories(open_dataset(path, revision, token))
    config = find_config(stories.manifest, dataset, task)
    shards, row_ranges = select_rows(stories.manifest, split, config, normalize_split_name)
    make_row, views = create_row_builder(
        stories, size=size, fps=fps, modalities=modalities, art=art, tracks=tracks, render_options=render_options
    )
    rows = create_hf_dataset(
        stories, shards, make_row, features=make_row.get_features(), streaming=streaming, row_ranges=row_ranges
    )
    return create_rows(rows, views, stories.manifest.origins, is_story=True)


def stream_storybench(
    seed: int = 0,
    task: str = "story_cont",
    split: str = "train",
    size: int | Size | None = None,
    fps: float = FPS,
    modalities: Collection[str] | None = None,
    art: Art = "builtin",
    tracks: Collection[str] = TRACKS,
    players: Sequence[str | Player] | None = None,
    **render_options: Any,
) -> datasets.IterableDataset:
    """Generate an infinite stream of engine stories, without writing files.

    Args:
        seed: Determines the levels and the players' actions.
        task: "action_exe", "story_cont" or "story_gen".
        split: The split to draw the levels from.
        size: A side length or `(height, width)` in pixels. By default 128.
        fps: The frame rate, from 2 to 60.
        modalities: As for `load_storybench`.
        art: The art pack.
        tracks: The audio tracks: "effects", "music" or both.
        players: Players or their names. By default the built-in mix.
        **render_options: As for `load_mugen`.

    Returns:
        Rows with the columns of `load_storybench`.
    """
    check_count("seed", seed, 0, 2**63 - 1)
    check_choice("split", split, SPLITS)
    check_choice("task", task, TASKS)
    check_render_options(render_options)
    pack = load_art_pack(art)
    make_row, views = create_engine_row_builder(
        pack, size=size, fps=fps, modalities=modalities, tracks=tracks, render_options=render_options
    )
    play_levels = partial(_generate_task_rows, seed, split, task, resolve_players(players))
    rows = create_infinite_stream(play_levels, make_row, make_row.get_features())
    return create_rows(rows, views, (pack.name, "engine"), is_story=True)


def _generate_task_rows(
    seed: int, split: str, task: str, players: Sequence[Player], level_indices: Iterable[int]
) -> Iterator[Members]:
    for task_rows in play_stories(seed, split, level_indices, players):
        yield from task_rows[task]


def _parse_size(size: int | Sequence[int], max_size: int) -> Size:
    lengths = list(size) if isinstance(size, Sequence) and len(size) == 2 else [size, size]
    for length in lengths:
        check_count("Each side of size", length, 16, max_size)  # type: ignore[arg-type]
    return int(lengths[0]), int(lengths[1])  # type: ignore[arg-type]


def create_row_builder(
    stories: ShardFolder,
    *,
    size: int | Size | None,
    fps: float = FPS,
    modalities: Collection[str] | None,
    art: Art | None,
    tracks: Collection[str],
    render_options: dict[str, Any],
) -> tuple[StoryRowBuilder, dict[str, GameView]]:
    """Validate the loading options of any story dataset, so that errors are not deferred to a `DataLoader` worker.

    Args:
        stories: The dataset.
        size, fps, modalities, art, tracks, render_options: As for `load_storybench`.

    Returns:
        The row builder, and the feature that decodes each media column.
    """
    check_stored_actions(stories, modalities)
    if stories.manifest.source == "engine":
        return create_engine_row_builder(
            load_dataset_art(stories, art),
            size=size,
            fps=fps,
            modalities=modalities,
            tracks=tracks,
            render_options=render_options,
        )
    if art is not None or render_options:
        raise MugenStoryError(f"{next(iter(render_options), 'art')} applies only to engine stories. Omit it.")
    return create_video_row_builder(stories, size=size, fps=fps, modalities=modalities)


def create_engine_row_builder(
    pack: ArtPack,
    *,
    size: int | Size | None,
    fps: float,
    modalities: Collection[str] | None,
    tracks: Collection[str],
    render_options: dict[str, Any],
) -> tuple[StoryRowBuilder, dict[str, GameView]]:
    """Implement `create_row_builder` for game state.

    Args:
        pack: The art pack.
        size, fps, modalities, tracks, render_options: As for `load_storybench`.

    Returns:
        The row builder, and the feature that decodes each media column.
    """
    selected_modalities = validate_choices(
        "modality", ("video", "audio") if modalities is None else modalities, MODALITIES
    )
    if not (isinstance(fps, Real) and _MIN_FPS <= fps <= _MAX_FPS):
        raise MugenStoryError(f"fps is {fps!r}. Expected a number from {_MIN_FPS} to {_MAX_FPS}.")
    frame_size = _parse_size(DEFAULT_ENGINE_SIZE if size is None else size, MAX_FRAME_SIZE)
    renderer_options, mixer_options, _ = build_view_options(
        pack, max(frame_size), selected_modalities, tracks, render_options
    )
    video_options = json.dumps(renderer_options | {"size": frame_size, "fps": float(fps)}, default=sorted)
    audio_options = json.dumps(mixer_options | {"fps": float(fps)})
    all_views = {
        "context": StoryView("video", video_options),
        "target": StoryView("video", video_options),
        "audio": StoryView("audio", audio_options),
        "semantic_map": StoryView("semantic_map", video_options),
        "actions": StoryView("actions", video_options),
        "boxes": StoryView("boxes", video_options),
        "episode": GameView("episode"),
    }
    views = {
        column: view.with_location(pack.directory)
        for column, view in all_views.items()
        if view.modality in selected_modalities
    }
    return StoryRowBuilder(float(fps), tuple((column, "") for column in views)), views


def create_video_row_builder(
    stories: ShardFolder, *, size: int | Size | None, fps: float, modalities: Collection[str] | None
) -> tuple[StoryRowBuilder, dict[str, GameView]]:
    """Implement `create_row_builder` for prepared videos.

    Args:
        stories: The output of `data import-storybench`.
        size, fps, modalities: As for `load_storybench`.

    Returns:
        The row builder, and the feature that decodes each media column.
    """
    if fps != FPS:
        raise MugenStoryError(f"fps must be {FPS} for real videos, which are prepared at {FPS} fps, got {fps}.")
    if "videos" not in stories.manifest.plan:
        raise MugenStoryError(
            f"The {MANIFEST_FILE_NAME} in {stories.location} is corrupted. Import or download the dataset again."
        )
    has_videos = bool(stories.manifest.plan["videos"])
    if modalities is None:
        modalities = ("video",) if has_videos else ()
    selected_modalities = validate_choices("modality", modalities, ("video",))
    if not selected_modalities:
        return StoryRowBuilder(FPS, ()), {}
    if not has_videos:
        raise MugenStoryError(f"{stories.location} has no videos. Import it again with --videos, into a new directory.")
    frame_size = None if size is None else _parse_size(size, MAX_IMAGE_SIZE)
    variant = "prompt" if frame_size == PROMPT_SIZE else "full"
    reference = stories.location if stories.hub_id else register_location(stories.digest, stories.location)
    view = StoryView("file", json.dumps({"location": reference, "size": frame_size})).with_location(stories.location)
    variants = (("context", variant if frame_size else "prompt"), ("target", variant))
    return StoryRowBuilder(FPS, variants), {"context": view, "target": view}
