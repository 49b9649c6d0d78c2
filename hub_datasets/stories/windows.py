"""Fixed-length training windows of stories, each paired with the sentence that describes its new frames."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mugen_story.errors import check_choice
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import THEMES
from mugen_story.hub_datasets.game.story_segmentation import describe_background, segment_story
from mugen_story.hub_datasets.mugen.features import decode_episode_cached
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.reader import create_hf_dataset
from mugen_story.video_files import Size

from .features import get_game_frame_indices, pack_view
from .loading import StoryRowBuilder, create_engine_row_builder, create_video_row_builder, list_datasets


class Window(NamedTuple):
    """One training example of a story model.

    Args:
        video: uint8 `(context_frames + new_frames, height, width, 3)`, with the context first.
        text: The sentence that describes the new frames.
        described_frames: The number of new frames within that sentence. It is `new_frames` unless the sentence ends
            earlier.
        background: A description of the setting.
        sprite_mask: bool `(context_frames + new_frames, height, width)`, true on sprites, if requested.
        state: For engine frames, the episode and the index in it of each frame of `video`.
        timing: The number of the sentence's frames before the first new frame, and the number from that frame on.
        is_context_edited: Whether the context was modified, so that it must not be used as a target.
    """

    video: np.ndarray
    text: str
    described_frames: int
    background: str | None
    sprite_mask: np.ndarray | None
    state: tuple[Episode, np.ndarray] | None
    timing: tuple[int, int]
    is_context_edited: bool = False


class _WindowLocation(NamedTuple):
    source: bytes  # game state, or the entry of a prepared video
    start: int  # the first new frame
    story_end: int
    timing: tuple[int, int]
    text: str
    background: str | None


class StoryWindows:
    """A map-style dataset of every `Window` of one split of a story dataset.

    A window's new frames lie within one sentence, unless the sentence is shorter than `new_frames`. Frames outside
    the story repeat its first or last frame.

    Args:
        dataset: The stored story dataset.
        split: The split. If it is absent, there are no windows.
        size: The `(height, width)` of the frames.
        fps: The frame rate.
        context_frames: The number of frames before the new frames.
        new_frames: The number of frames to generate.
        datasets: The names of the datasets to use, such as "oops". By default all.
        art: The art pack for engine stories. By default the dataset's.
        unsplit: Whether to use the story's complete caption for every window, as the paper's ST-orig does.
        paraphrases: The probability that an engine window's text is paraphrased.
        return_sprite_mask: Whether engine windows have a `sprite_mask`.
    """

    def __init__(
        self,
        dataset: ShardFolder,
        split: str,
        *,
        size: Size,
        fps: float,
        context_frames: int,
        new_frames: int,
        datasets: Sequence[str] | None = None,
        art: Art | None = None,
        unsplit: bool = False,
        paraphrases: float = 0,
        return_sprite_mask: bool = False,
    ) -> None:
        manifest = dataset.manifest
        manifest.require_kind(
            ("stories",), dataset.location, "Pass the output of `data stories` or `data import-storybench`."
        )
        self.fps, self.context_frames, self.new_frames = fps, context_frames, new_frames
        self.unsplit, self.paraphrases = unsplit, paraphrases
        self.is_engine = manifest.art != "none"
        if self.is_engine:
            pack = load_dataset_art(dataset, art)
            self.art = pack.name
            make_row, views = create_engine_row_builder(
                pack, size=size, fps=fps, modalities=("video", "semantic_map"), tracks=TRACKS, render_options={}
            )
        else:
            self.art = "none"
            make_row, views = create_video_row_builder(dataset, size=size, fps=fps, modalities=("video",))
        self._video_view: Any = views["target"]
        self._map_view: Any = views.get("semantic_map") if return_sprite_mask else None
        target_variant = dict(make_row.views)["target"]
        make_row = StoryRowBuilder(fps, (("target", target_variant),))

        for name in datasets or ():
            check_choice("dataset", name, list_datasets(manifest))
        configs = [f"{name}-story_gen" for name in datasets or list_datasets(manifest)]
        configs = [config for config in configs if split in manifest.get_split_sizes(config)]
        self.rows: Any = ()
        sentences = []
        if shards := [shard for config in configs for shard in manifest.select(split, config)]:
            self.rows = create_hf_dataset(dataset, shards, make_row, features=make_row.get_features(), streaming=False)
            sentences = self._list_sentences()
        self._sentences = np.array(sentences, np.int64).reshape(-1, 5)
        starts, ends = self._sentences[:, 2], self._sentences[:, 3]
        window_counts = (ends - starts - new_frames).clip(min=0) + 1
        self._window_offsets = np.r_[0, np.cumsum(window_counts)]

    def __len__(self) -> int:
        return int(self._window_offsets[-1])

    def __getitem__(self, index: int) -> Window:
        location = self._locate_window(index)
        frame_indices = np.arange(location.start - self.context_frames, location.start + self.new_frames)
        spans = [(frame, frame + 1) for frame in frame_indices.clip(0, location.story_end - 1).tolist()]
        value = pack_view(spans, location.source)
        video = self._video_view.decode_example(value)
        sprite_mask = self._map_view.decode_example(value) >= FIRST_SPRITE_LABEL if self._map_view else None
        state = None
        if self.is_engine:
            state = decode_episode_cached(location.source), get_game_frame_indices(spans, self.fps)
        return Window(
            video=video,
            text=location.text,
            described_frames=min(self.new_frames, location.timing[1]),
            background=location.background,
            sprite_mask=sprite_mask,
            state=state,
            timing=location.timing,
        )

    def sample_texts(self, count: int) -> list[str]:
        """Collect the texts of evenly spaced windows, without decoding their frames.

        Args:
            count: The maximum number of windows.

        Returns:
            Their non-empty texts and backgrounds.
        """
        indices = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int).tolist()
        locations = map(self._locate_window, indices)
        return [text for location in locations for text in (location.text, location.background) if text]

    def _list_sentences(self) -> list[tuple[int, int, int, int, int]]:
        """Return `(row_index, sentence_index, start, end, story_end)` for each sentence that has video."""
        sentences = []
        columns = (self.rows.data[name].to_pylist() for name in ("has_video", "start_frames", "frames_per_text"))
        for row_index, (has_video, starts, frame_counts) in enumerate(zip(*columns)):
            spans = [(start, start + count) for start, count in zip(starts, frame_counts)] if has_video else []
            if self.unsplit and spans:
                spans = [(spans[0][0], spans[-1][1])]
            sentences += [(row_index, index, start, end, spans[-1][1]) for index, (start, end) in enumerate(spans)]
        return sentences

    def _locate_window(self, index: int) -> _WindowLocation:
        if not 0 <= index < len(self):
            raise IndexError(index)
        position = int(np.searchsorted(self._window_offsets, index, "right")) - 1
        row_index, sentence_index, sentence_start, sentence_end, story_end = self._sentences[position].tolist()
        start = sentence_start + index - int(self._window_offsets[position])
        row, rng = self.rows[row_index], random.Random(index)
        source, texts, background = row["target"].partition(b"\0")[2], row["texts"], row["background"]
        if self.is_engine:
            episode = decode_episode_cached(source)
            background = rng.choice([describe_background(episode), THEMES[episode.theme]])
            if rng.random() < self.paraphrases:
                texts = [sentence.text for sentence in segment_story(episode, index)]
        return _WindowLocation(
            source=source,
            start=start,
            story_end=story_end,
            timing=(start - sentence_start, sentence_end - start),
            text=(row["caption"] or " ".join(texts)) if self.unsplit else texts[sentence_index],
            background=background,
        )
