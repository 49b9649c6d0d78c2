"""Computes the statistics of a game dataset in one pass and constant memory."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.events import INTERACTIONS, Event
from mugen_story.hub_datasets.game.narration import MIN_NARRATED_FRAMES
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES
from mugen_story.hub_datasets.game.state import POSES, get_poses
from mugen_story.hub_datasets.game.story_segmentation import get_action_name

from .visibility import ENTITIES, locate_visible_entities

ACTIONS = ("stand", "walk left", "walk right", "jump", "jump up", "jump down", "hang", "climb up", "climb down", "die")
# The MUGEN paper's 16 action verbs, each with a regular expression for its inflections.
VERBS = {
    **{verb: f"{verb}(?:s|ed|ing)?" for verb in ("jump", "collect", "walk", "climb", "turn", "land", "kill")},
    **{verb: f"{verb}(?:s|{verb[-1]}ed|{verb[-1]}ing)?" for verb in ("drop", "grab", "hop", "hit")},
    "run": "runs?|ran|running",
    "move": "mov(?:es?|ed|ing)",
    "fall": "falls?|fell|falling",
    "eat": "eats?|ate|eating|eaten",
    "die": "dies?|died|dying",
}
POSITION_BINS = 48
_WORD_FORMS = {name: f"{name}s?" for name in ENTITIES} | {"mouse": "mouse|mice"} | VERBS
_WORD_PATTERN = re.compile(
    r"\b(?:" + "|".join(f"(?P<{name}>{forms})" for name, forms in _WORD_FORMS.items()) + r")\b", re.IGNORECASE
)


def _create_counters() -> defaultdict[Any, Counter[Any]]:
    return defaultdict(Counter)


@dataclass
class Statistics:
    """Accumulated counts. A source is "video", "auto-text" or "manual text".

    Args:
        rows: Number of rows, by split.
        frames: Number of frames, by split.
        captions: Number of manual captions, by split.
        rows_with_source: Number of rows that have each source.
        mentions: For each source, the number of rows that show or mention each entity or verb.
        occurrences: For each split, the number of rows that contain each "{category}/{name}".
        variety: For each category, a histogram of the number of distinct names in a row.
        poses: For each player, the number of frames in each of `POSES`.
        position_counts: Histogram of screen positions, of shape `(len(ENTITIES), POSITION_BINS, POSITION_BINS)`.
        time_counts: Histogram of the interactions' relative times, of shape `(len(INTERACTIONS), CLIP_FRAMES)`.
    """

    rows: Counter[str] = field(default_factory=Counter)
    frames: Counter[str] = field(default_factory=Counter)
    captions: Counter[str] = field(default_factory=Counter)
    rows_with_source: Counter[str] = field(default_factory=Counter)
    mentions: defaultdict[str, Counter[str]] = field(default_factory=_create_counters)
    occurrences: defaultdict[str, Counter[str]] = field(default_factory=_create_counters)
    variety: defaultdict[str, Counter[int]] = field(default_factory=_create_counters)
    poses: defaultdict[str, np.ndarray] = field(default_factory=lambda: defaultdict(lambda: np.zeros(len(POSES))))
    position_counts: np.ndarray = field(default_factory=lambda: np.zeros((len(ENTITIES), POSITION_BINS, POSITION_BINS)))
    time_counts: np.ndarray = field(default_factory=lambda: np.zeros((len(INTERACTIONS), CLIP_FRAMES)))

    def add(self, split: str, metadata: dict[str, Any], episode: Episode) -> None:
        """Count one row.

        Args:
            split: The row's split.
            metadata: The row's parsed `json` member.
            episode: The row's game state.
        """
        self.rows[split] += 1
        self.frames[split] += len(episode)
        self.captions[split] += len(metadata["manual_texts"])
        player = re.sub(r"_seed_\d+$", "", metadata["player"])  # A release has one directory per agent and seed.
        self.poses[player] += np.bincount(get_poses(episode.frames), minlength=len(POSES))

        entity_indices, screen_x, screen_y = locate_visible_entities(episode)
        rows, columns = (
            (fraction * POSITION_BINS).astype(int).clip(0, POSITION_BINS - 1) for fraction in (screen_y, screen_x)
        )
        np.add.at(self.position_counts, (entity_indices, rows, columns), 1)
        interactions = [event for event in episode.events if event.kind in INTERACTIONS]
        for event in interactions:
            self.time_counts[INTERACTIONS.index(event.kind), event.start * CLIP_FRAMES // len(episode)] += 1

        contents = {
            "entities": {ENTITIES[index] for index in set(entity_indices.tolist())},
            "actions": {
                _get_action_label(event) for event in episode.events if event.end - event.start >= MIN_NARRATED_FRAMES
            },
            "interactions": {event.kind for event in interactions},
        }
        for category, kinds in contents.items():
            self.occurrences[split].update(f"{category}/{kind}" for kind in kinds)
            self.variety[category][len(kinds)] += 1
        names_by_source = {"video": contents["entities"], "auto-text": _find_mentions([metadata["auto_text"]])}
        if metadata["manual_texts"]:
            names_by_source["manual text"] = _find_mentions(metadata["manual_texts"])
        for source, names in names_by_source.items():
            self.rows_with_source[source] += 1
            self.mentions[source].update(names)


def _find_mentions(texts: list[str]) -> set[str]:
    return {str(match.lastgroup) for text in texts for match in _WORD_PATTERN.finditer(text)}


def _get_action_label(movement: Event) -> str:
    """Map `movement` to `ACTIONS`, using the horizontal direction of a walk and the vertical one otherwise."""
    direction = movement.horizontal if movement.kind == "walk" else movement.vertical
    if direction and movement.kind != "die":
        return f"{movement.kind} {direction}"
    return get_action_name(movement._replace(horizontal=None, vertical=None))
