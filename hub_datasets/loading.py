"""`load_mugen` and `stream_mugen`: `datasets` objects that render or decode video and audio when a row is read."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import datasets
import orjson

from mugen_story.errors import check_choice, check_count
from mugen_story.files import PathLike

from .art.mixer import TRACKS
from .art.packs import Art, ArtPack, load_art_pack
from .art.renderer import validate_choices
from .clips.video import VideoClipSource
from .episode import Episode
from .game.paraphrase import paraphrase
from .game.players import Player
from .mugen.features import GameView, build_view_options, check_render_options, terminate_value
from .mugen.modalities import FRAME_MODALITIES, check_stored_actions, resolve_frame_count, select_frame_indices
from .mugen.play import play_samples, resolve_players
from .mugen.samples import check_frame_count, load_dataset_art, open_game_dataset, should_use_recordings
from .mugen.streaming import create_infinite_stream
from .rows import create_rows
from .shards.dataset import ShardFolder, open_dataset
from .shards.manifest import CONFIGS, SPLITS
from .shards.reader import Members, create_hf_dataset
from .shards.splits import select_rows
from .videos.clip_format import KIND, MAX_CLIP_FRAMES, parse_size
from .videos.features import VideoView

DEFAULT_MODALITIES = ("video", "semantic_map", "audio", "text")
MODALITIES = (*DEFAULT_MODALITIES, "actions", "boxes", "events", "dense_captions", "episode")
_VIDEO_MODALITIES = frozenset({"video", "audio", "text"})
_VIEW_COLUMNS = (*FRAME_MODALITIES, "audio", "episode")
_STRING, _INT32 = datasets.Value("string"), datasets.Value("int32")
_EVENT_FEATURES = {
    "kind": _STRING,
    "start": _INT32,
    "end": _INT32,
    "horizontal": _STRING,
    "vertical": _STRING,
    "monsters": datasets.List(_STRING),
    "landing": _STRING,
    "jumps": _INT32,
    "shield": datasets.List(datasets.Value("bool")),
}
_DENSE_CAPTION_FEATURES = {
    "text": _STRING,
    "start": _INT32,
    "end": _INT32,
    "start_seconds": datasets.Value("float64"),
    "end_seconds": datasets.Value("float64"),
}


@dataclass(frozen=True)
class _RowConverter:
    """Converts a sample's members to a stored row, whose view columns contain packed game state or encoded media."""

    modalities: tuple[str, ...]
    paraphrases: int
    use_recordings: bool

    def __call__(self, members: Members) -> dict[str, Any]:
        metadata = orjson.loads(members["json"])
        is_game = "state" in members
        stored = dict.fromkeys(_VIEW_COLUMNS, members["state"]) if is_game else {"video": members["mp4"], "audio": b""}
        row = {
            "id": metadata["id"],
            **{name: terminate_value(stored[name]) for name in _VIEW_COLUMNS if name in self.modalities},
        }
        if "audio" in row and self.use_recordings and "flac" in members:
            row["audio"] = terminate_value(members["flac"])
        if "text" in self.modalities:
            row["auto_text"], row["manual_texts"] = metadata["auto_text"], metadata["manual_texts"]
        if self.paraphrases or "events" in self.modalities or "dense_captions" in self.modalities:
            episode = Episode.from_bytes(members["state"])
            if self.paraphrases:
                row["generated_texts"] = [paraphrase(episode, seed) for seed in range(self.paraphrases)]
            if "events" in self.modalities:
                row["events"] = [event._asdict() for event in episode.events]
            if "dense_captions" in self.modalities:
                row["dense_captions"] = [caption._asdict() for caption in episode.dense_captions]
        return row

    def get_features(self) -> datasets.Features:
        columns: dict[str, Any] = {"id": _STRING}
        columns |= {name: datasets.Value("binary") for name in _VIEW_COLUMNS if name in self.modalities}
        if "text" in self.modalities:
            columns |= {"auto_text": _STRING, "manual_texts": datasets.List(_STRING)}
        if self.paraphrases:
            columns["generated_texts"] = datasets.List(_STRING)
        if "events" in self.modalities:
            columns["events"] = datasets.List(_EVENT_FEATURES)
        if "dense_captions" in self.modalities:
            columns["dense_captions"] = datasets.List(_DENSE_CAPTION_FEATURES)
        return datasets.Features(columns)


def _configure_game_rows(
    pack: ArtPack,
    *,
    kind: str,
    size: int,
    frames: int | Literal["auto"] | None,
    fps: float | None,
    modalities: Collection[str],
    paraphrases: int,
    tracks: Collection[str],
    render_options: dict[str, Any],
) -> tuple[_RowConverter, dict[str, GameView]]:
    selected = validate_choices("modality", modalities, MODALITIES)
    check_count("paraphrases", paraphrases, 0, 100)
    frame_count = resolve_frame_count(frames, fps, default=32)
    check_frame_count(frame_count, kind)
    video_options, audio_options, mixer = build_view_options(pack, size, selected, tracks, render_options)
    video_options |= {"frames": frame_count and int(frame_count), "fps": fps and float(fps)}
    options = dict.fromkeys(FRAME_MODALITIES, video_options) | {"audio": audio_options, "episode": {}}
    views = {
        name: GameView(name, json.dumps(options[name], default=sorted)).with_location(pack.directory)
        for name in _VIEW_COLUMNS
        if name in selected
    }
    converter = _RowConverter(
        tuple(sorted(selected)), paraphrases=paraphrases, use_recordings=should_use_recordings(mixer)
    )
    return converter, views


def _configure_video_rows(
    source: VideoClipSource,
    *,
    size: int | Sequence[int] | None,
    frames: int | Literal["auto"] | None,
    fps: float | None,
    modalities: Collection[str] | None,
    game_options: Collection[str],
) -> tuple[_RowConverter, dict[str, GameView]]:
    selected = validate_choices("modality", _VIDEO_MODALITIES if modalities is None else modalities, MODALITIES)
    game_modalities = [f"The modality {name!r}" for name in sorted(selected - _VIDEO_MODALITIES)]
    for feature in (*game_modalities, *game_options):
        source.require_game_state(feature)
    if (frame_count := resolve_frame_count(frames, fps, default=source.frame_count)) is not None:
        check_count("The number of frames", frame_count, 1, MAX_CLIP_FRAMES)
    indices = select_frame_indices(source.frame_count, frame_count, fps, source.fps).tolist()
    options = {
        "video": {"indices": indices, "size": source.size if size is None else parse_size(size)},
        "audio": {"sample_count": source.sample_count},
    }
    views: dict[str, GameView] = {name: VideoView(name, json.dumps(options[name])) for name in selected - {"text"}}
    return _RowConverter(tuple(sorted(selected)), paraphrases=0, use_recordings=True), views


def load_mugen(
    path: PathLike | ShardFolder,
    split: str = "train",
    size: int | Sequence[int] | None = None,
    frames: int | Literal["auto"] | None = "auto",
    streaming: bool = False,
    modalities: Collection[str] | None = None,
    config: str = "default",
    art: Art | None = None,
    paraphrases: int = 0,
    tracks: Collection[str] = TRACKS,
    *,
    fps: float | None = None,
    revision: str | None = None,
    token: str | bool | None = None,
    **render_options: Any,
) -> datasets.Dataset | datasets.IterableDataset:
    """Open a dataset of game clips, levels or imported videos.

    Args:
        path: A directory written by `data play`, `data import-mugen` or `data import-videos`, or its Hub id.
        split: "train", "validation" or "test", with the slice syntax of `datasets`, such as "train[:10]".
        size: Frame height and width, from 32 to 1400 px. Defaults to 256. Imported videos also accept
            `(height, width)`, and default to their stored size.
        frames: Number of evenly spaced frames, starting at frame 0, or None for all. "auto" means 32 for game data,
            and all frames for imported videos.
        streaming: Whether to read shards on demand, instead of indexing them first.
        modalities: Any of "video", "semantic_map", "audio", "text", "actions", "boxes", "events", "dense_captions"
            and "episode". Defaults to the first four. Imported videos have only "video", "audio" and "text".
        config: "default", or "downsampled" for the balanced training set.
        art: A pack or art directory that overrides the dataset's art.
        paraphrases: Number of generated captions to put in `generated_texts`, up to 100.
        tracks: "effects", "music" or both. With both, a clip of an imported release has its recorded audio.
        fps: A frame rate of at most 60, instead of `frames`. The number of frames then depends on the row's duration.
        revision: The branch, tag or commit of a dataset on the Hub. The rows always come from the commit that it has
            at this call.
        token: A Hub access token. Defaults to that of `hf auth login`.
        **render_options: `smooth`, `layers`, `boxes`, `zoom`, `theme` and `camera_height`, as for `Renderer`.

    Returns:
        A `datasets.Dataset`, or a `datasets.IterableDataset` if `streaming` is true. `video` is uint8 of shape
        `(frames, height, width, 3)`, `semantic_map` is uint8 `(frames, height, width)`, and `audio` is float32 mono at
        22,050 Hz. `actions` is int64 `(frames,)`, and `boxes` is int64 `(box_count, 7)`: frame, semantic label, entity
        id, left, top, right and bottom.
    """
    check_render_options(render_options)
    source = open_dataset(path, revision, token)
    if source.manifest.kind == KIND:
        is_provided = {"art": art is not None, "paraphrases": paraphrases, "tracks": set(tracks) != set(TRACKS)}
        game_options = [*filter(is_provided.get, is_provided), *render_options]
        make_row, views = _configure_video_rows(
            VideoClipSource(source), size=size, frames=frames, fps=fps, modalities=modalities, game_options=game_options
        )
    else:
        frame_size: Any = 256 if size is None else size
        make_row, views = _configure_game_rows(
            load_dataset_art(open_game_dataset(source), art),
            kind=source.manifest.kind,
            size=frame_size,
            frames=frames,
            fps=fps,
            modalities=DEFAULT_MODALITIES if modalities is None else modalities,
            paraphrases=paraphrases,
            tracks=tracks,
            render_options=render_options,
        )
    check_stored_actions(source, modalities)
    shards, row_ranges = select_rows(source.manifest, split, config)
    rows = create_hf_dataset(
        source, shards, make_row, features=make_row.get_features(), streaming=streaming, row_ranges=row_ranges
    )
    return create_rows(rows, views, source.manifest.origins, is_story=False)


def stream_mugen(
    seed: int = 0,
    split: str = "train",
    size: int = 256,
    frames: int | Literal["auto"] | None = "auto",
    modalities: Collection[str] = DEFAULT_MODALITIES,
    config: str = "default",
    art: Art = "builtin",
    paraphrases: int = 0,
    tracks: Collection[str] = TRACKS,
    players: Sequence[str | Player] | None = None,
    whole_levels: bool = False,
    *,
    fps: float | None = None,
    **render_options: Any,
) -> datasets.IterableDataset:
    """Generate an infinite stream of new clips or levels, without files.

    DataLoader workers, and ranks after `split_dataset_by_node`, play disjoint sets of levels.

    Args:
        seed: Selects the sequence of levels.
        split: "train", "validation" or "test". The splits never share a level.
        size: Frame height and width, from 32 to 1400 px.
        frames: Number of evenly spaced frames, or None for all. "auto" means 32.
        modalities: As for `load_mugen`.
        config: "default", or "downsampled" for the balanced training set.
        art: "builtin", "official", or the path of an art directory.
        paraphrases: Number of generated captions to put in `generated_texts`, up to 100.
        tracks: "effects", "music" or both.
        players: Names of built-in players, or `Player` objects. Defaults to all built-in players.
        whole_levels: Whether each row is a complete level instead of a 96-frame clip.
        fps: A frame rate of at most 60, instead of `frames`.
        **render_options: `smooth`, `layers`, `boxes`, `zoom`, `theme` and `camera_height`, as for `Renderer`.

    Returns:
        A `datasets.IterableDataset` with the columns of `load_mugen`.
    """
    check_count("seed", seed, 0, 2**63 - 1)
    check_choice("split", split, SPLITS)
    check_choice("config", config, CONFIGS)
    check_render_options(render_options)
    pack = load_art_pack(art)
    make_row, views = _configure_game_rows(
        pack,
        kind="levels" if whole_levels else "clips",
        size=size,
        frames=frames,
        fps=fps,
        modalities=modalities,
        paraphrases=paraphrases,
        tracks=tracks,
        render_options=render_options,
    )
    play_levels = partial(
        _play_clips, seed=seed, split=split, config=config, players=resolve_players(players), whole_levels=whole_levels
    )
    rows = create_infinite_stream(play_levels, make_row, make_row.get_features())
    return create_rows(rows, views, (pack.name, "engine"), is_story=False)


def _play_clips(
    level_indices: Iterable[int], *, seed: int, split: str, config: str, players: Sequence[Player], whole_levels: bool
) -> Iterator[Members]:
    for sample in play_samples(seed, split, level_indices, players, whole_levels):
        if config == "default" or not sample.thinned:
            yield sample.members
