"""MaskGiT's training windows from game levels, with a newly sampled prompt for each window."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import datasets
import numpy as np

from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.clips.game import render_frames
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt, sample_scene_prompt
from mugen_story.hub_datasets.game.rules import AIR, FPS, LADDER, MONSTERS
from mugen_story.hub_datasets.game.story_segmentation import Sentence, segment_story
from mugen_story.hub_datasets.game.text_augmentation import augment_text
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.reader import Members, create_hf_dataset
from mugen_story.hub_datasets.stories.engine import ENGINE_DATASET_NAME
from mugen_story.hub_datasets.stories.windows import Window

from .event_plans import Target, find_targets, select_targets
from .windows import WindowShape

WINDOWS_PER_LEVEL = 4  # they share the decoding of the level and the search for its events
_ITEMS_PER_LEVEL = 64
_RARE_EVENT_PROBABILITY = 0.45
_SENTENCE_PROBABILITY = 0.35
_AUGMENTATION_PROBABILITY = 0.3
_RARE_EVENT_TYPES = ("over", "stomp", "killed", "gem", "climb down")
_SPAN_SECONDS = ((0.5, 1.5), (1.2, 2.8), (1.2, 2.8), (2.5, 4))
_FRAMES_AFTER_DEATH = 6
_HIDING_PROBABILITY = 0.5
_OFF_SCREEN_X = -100


def _get_state(members: Members) -> dict[str, bytes]:
    return {"state": members["state"]}


@dataclass
class _Level:
    episode: Episode
    frame_indices: np.ndarray  # the game frame of each video frame
    targets: list[Target]
    sentences: list[Sentence]


class SampledWindowDataset:
    """A map-style dataset whose item is a list of `WINDOWS_PER_LEVEL` windows of one level.

    A window belongs to a sentence of the level's story, or to a random span with a sampled prompt. At inference, a
    sentence may name a ladder or a monster that the generated context lacks. To train the model to add such objects,
    half of the windows that begin a sentence have the named objects removed from their context.

    Args:
        data: The output of `data stories`.
        split: "train", "validation" or "test".
        shape: The dimensions of a window.
        art: An art pack to use instead of the dataset's.
        balance_events: Whether to oversample spans that contain rare events.
    """

    def __init__(
        self, data: ShardFolder, split: str, *, shape: WindowShape, art: str | None, balance_events: bool
    ) -> None:
        shards = data.manifest.select(split, f"{ENGINE_DATASET_NAME}-story_gen")
        features = datasets.Features(state=datasets.Value("binary"))
        self.levels: datasets.Dataset = create_hf_dataset(data, shards, _get_state, features=features, streaming=False)
        self.renderer = Renderer(max(shape.size), load_dataset_art(data, art))
        self.shape = shape
        self.balance_events = balance_events

    def __len__(self) -> int:
        return len(self.levels) * _ITEMS_PER_LEVEL

    def __getitem__(self, index: int) -> list[Window]:
        episode, rng = self.read_episode(index % len(self.levels)), random.Random(index)
        frame_stride = FPS / self.shape.fps
        frame_indices = np.arange(rng.random() * frame_stride, len(episode), frame_stride).astype(int)
        if episode.frames["is_killed"][-1]:
            frame_indices = np.pad(frame_indices, (0, _FRAMES_AFTER_DEATH), "edge")
        sentences = segment_story(episode, rng.choice([None, rng.getrandbits(32)]))
        level = _Level(episode, frame_indices, find_targets(episode), sentences)
        return [self._sample_window(level, rng) for _ in range(WINDOWS_PER_LEVEL)]

    def read_episode(self, level_index: int) -> Episode:
        """Decode a level's game state.

        Args:
            level_index: An index into `self.levels`.

        Returns:
            The complete episode.
        """
        return Episode.from_bytes(self.levels[level_index]["state"])

    def _sample_window(self, level: _Level, rng: random.Random) -> Window:
        episode = level.episode
        context_frames, new_frames = self.shape.context_frames, self.shape.new_frames
        text, start, end = self._sample_span(level, rng)
        first_new_frame = rng.randrange(start, end, new_frames)  # the pipeline's window boundaries
        video_frames = np.arange(first_new_frame - context_frames, first_new_frame + new_frames)
        frame_indices = level.frame_indices[video_frames.clip(0, len(level.frame_indices) - 1)]
        hidden_targets = []
        if first_new_frame == start and rng.random() < _HIDING_PROBABILITY:
            upcoming = select_targets(level.targets, level.frame_indices[start], level.frame_indices[end - 1])
            hidden_targets = [
                target
                for target in upcoming
                if target.start > level.frame_indices[start] and _get_target_name(episode, target) in text.lower()
            ]
        context_episode = _hide_targets(episode, hidden_targets)
        context_video = render_frames(self.renderer, context_episode, frame_indices[:context_frames], self.shape.size)
        new_video = render_frames(self.renderer, episode, frame_indices[context_frames:], self.shape.size)
        is_dead = episode.frames["is_killed"][frame_indices].any()
        return Window(
            video=np.concatenate([context_video, new_video]),
            text=text,
            # Frames after the sentence's end are targets too: `timing` identifies them, and sampling generates them.
            described_frames=min(new_frames, len(level.frame_indices) - first_new_frame),
            background=None if is_dead else sample_scene_prompt(episode.theme, rng),
            sprite_mask=None,
            state=(episode, frame_indices),
            timing=(first_new_frame - start, end - first_new_frame),
            is_context_edited=bool(hidden_targets),
        )

    def _sample_span(self, level: _Level, rng: random.Random) -> tuple[str, int, int]:
        """Return a text, and the range of video frames that it describes."""
        frame_indices = level.frame_indices
        rare_frames = [target.start for target in level.targets if target.kind in _RARE_EVENT_TYPES]
        is_rare = self.balance_events and rare_frames and rng.random() < _RARE_EVENT_PROBABILITY
        anchor_game_frame = rng.choice(rare_frames) if is_rare else rng.randrange(len(level.episode))
        anchor = min(int(np.searchsorted(frame_indices, anchor_game_frame)), len(frame_indices) - 1)
        if rng.random() < _SENTENCE_PROBABILITY:
            sentence = next(sentence for sentence in level.sentences if frame_indices[anchor] < sentence.end)
            start, end = np.searchsorted(frame_indices, [sentence.start, sentence.end]).tolist()
            text = augment_text(sentence.text, rng) if rng.random() < _AUGMENTATION_PROBABILITY else sentence.text
            return text, start, end
        min_seconds, max_seconds = rng.choice(_SPAN_SECONDS)
        frame_count = max(round(self.shape.fps * rng.uniform(min_seconds, max_seconds)), 1)
        start = max(min(anchor - rng.randrange(frame_count), len(frame_indices) - 1 - _FRAMES_AFTER_DEATH), 0)
        end = min(start + frame_count, len(frame_indices))
        span = level.episode[int(frame_indices[max(start - 1, 0)]) : int(frame_indices[end - 1]) + 1]
        return sample_prompt(span, find_encounters(span), rng), start, end


def _get_target_name(episode: Episode, target: Target) -> str:
    if target.monster_index is not None:
        return MONSTERS[episode.monsters["theme"][0, target.monster_index]]
    return "ladder" if target.kind.startswith("climb") else target.kind


def _hide_targets(episode: Episode, targets: Sequence[Target]) -> Episode:
    if not targets:
        return episode
    maze, monsters = episode.maze.copy(), episode.monsters.copy()
    for target in targets:
        x, y = target.cell
        if target.monster_index is not None:
            monsters["x"][:, target.monster_index] = _OFF_SCREEN_X
        elif target.kind.startswith("climb"):
            maze[maze[:, x] == LADDER, x] = AIR
        else:
            maze[y, x] = AIR
    return replace(episode, maze=maze, monsters=monsters)
