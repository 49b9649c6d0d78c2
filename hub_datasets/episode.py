"""`Episode`: game state with methods to create, serialize and render it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike, check_new_file, write_bytes
from mugen_story.limits import MAX_CLIP_FILE_BYTES, check_file

from .art.mixer import Mixer
from .art.renderer import Renderer
from .game.annotated_episode import AnnotatedEpisode
from .game.level import Level
from .game.official_json import parse_episode, serialize_episode
from .game.packing import pack_episode, round_to_json_precision, unpack_episode
from .game.physics import create_game, record_game, to_action_array
from .game.rules import DEATH_FRAMES, THEMES
from .game.state import FRAME_DTYPE, MAX_FRAMES, MONSTER_DTYPE


@dataclass(frozen=True, eq=False, repr=False)
class Episode(AnnotatedEpisode):
    """A complete level or a clip, at 30 frames per second. `episode[start:end]` is a clip.

    Video, semantic maps, audio, text and events are all computed from this state. The fields are those of
    `EpisodeState`, and `events`, `events_between`, `describe` and `dense_captions` are from `AnnotatedEpisode`.
    """

    @classmethod
    def from_json(cls, path: PathLike) -> "Episode":
        """Read a level or clip in the official JSON format.

        Args:
            path: The JSON file, of at most 64 MB.

        Returns:
            The episode.
        """
        check_file(Path(path), "a MUGEN level or clip JSON", MAX_CLIP_FILE_BYTES)
        return cls.from_json_bytes(Path(path).read_bytes(), str(path))

    @classmethod
    def from_json_bytes(cls, content: bytes, name: str) -> "Episode":
        """Parse a level or clip in the official JSON format.

        Args:
            content: UTF-8 JSON, of at most 64 MB.
            name: File name to show in error messages.

        Returns:
            The episode.
        """
        try:
            if len(content) > MAX_CLIP_FILE_BYTES:
                raise MugenStoryError(
                    f"Its {len(content):,} bytes are over the limit of 64 MB. Pass one level or clip."
                )
            return cls(**parse_episode(content))
        except MugenStoryError as error:
            raise MugenStoryError(f"Cannot read {name}. {error}") from None

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Episode":
        """Decode packed game state.

        Args:
            packed: The output of `to_bytes`, which is also the `state` member of a shard.

        Returns:
            The episode.
        """
        return cls(**unpack_episode(packed))

    @classmethod
    def from_actions(cls, level: Level, actions: Sequence[int] | np.ndarray, **game_options: Any) -> "Episode":
        """Simulate a level and record every frame.

        Args:
            level: The level to play.
            actions: Indices into `rules.ACTIONS`. Frame 0 is the initial state, and action `i` produces frame `i + 1`.
            **game_options: Keyword arguments of `physics.create_game`.

        Returns:
            The episode. If the level ends, it includes the death or finish animation and ignores remaining actions.
        """
        action_array = to_action_array(actions)
        games = create_game(level, **game_options)
        capacity = min(len(action_array) + DEATH_FRAMES, MAX_FRAMES)
        frames = np.zeros(capacity, FRAME_DTYPE)
        monsters = np.zeros((capacity, len(level.monsters)), MONSTER_DTYPE)
        initial_maze = games["maze"][0].copy()
        frame_count = record_game(games, action_array, frames, monsters)
        frames, monsters = frames[:frame_count], monsters[:frame_count]
        round_to_json_precision(frames, monsters)
        eaten = games["eaten_cells"][0, : games["eaten"][0]].astype(np.uint8)
        signed_seed = (int(level.seed) + 2**31) % 2**32 - 2**31  # The original engine logs the seed as an int32.
        applied_actions = action_array[: games["time"][0]].astype(np.uint8)  # `time` stops when the level is over.
        return cls(
            maze=initial_maze,
            eaten=eaten,
            frames=frames,
            monsters=monsters,
            theme=level.theme,
            level_seed=signed_seed,
            actions=np.pad(applied_actions, (0, frame_count - len(applied_actions))),
        )

    def to_json(self, path: PathLike | None = None, overwrite: bool = False) -> str:
        """Serialize the episode in the official JSON format.

        Args:
            path: File to write the JSON to, if any.
            overwrite: Whether to replace an existing file.

        Returns:
            The JSON text.
        """
        content = serialize_episode(self)
        if path is not None:
            check_new_file(Path(path), overwrite)
            write_bytes(Path(path), content)
        return content.decode()

    def to_bytes(self) -> bytes:
        """Return the packed state, which `from_bytes` decodes."""
        return pack_episode(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return the packed state as uint8. `Dataset.map` uses this to store an episode that its function has read."""
        return np.frombuffer(self.to_bytes(), np.uint8).copy()

    def __eq__(self, other: object) -> bool:
        """Compare the game state. `actions` is ignored, because the official JSON does not store it."""
        return (
            isinstance(other, Episode)
            and replace(self, actions=None).to_bytes() == replace(other, actions=None).to_bytes()
        )

    def __repr__(self) -> str:
        return f"Episode(level_seed={self.level_seed}, {THEMES[self.theme]}, {len(self)} frames)"

    def render(self, size: int = 256, frames: int | None = None, **options: Any) -> np.ndarray:
        """Render RGB video.

        Args:
            size: Frame height and width in pixels.
            frames: Number of evenly spaced frames to render. Defaults to all.
            **options: Keyword arguments of `Renderer`.

        Returns:
            uint8 array of shape `(frames, size, size, 3)`.
        """
        return Renderer(size, **options).render_video(self, frames)

    def semantic_map(self, size: int = 256, frames: int | None = None, **options: Any) -> np.ndarray:
        """Render semantic maps.

        Args:
            size: Frame height and width in pixels.
            frames: Number of evenly spaced frames to render. Defaults to all.
            **options: Keyword arguments of `Renderer`.

        Returns:
            uint8 labels of shape `(frames, size, size)`.
        """
        return Renderer(size, **options).render_semantic_map(self, frames)

    def find_boxes(self, size: int = 256, frames: int | None = None, **options: Any) -> np.ndarray:
        """Find the bounding box of each visible entity in the frames that `render` returns.

        Args:
            size: Frame height and width in pixels.
            frames: Number of evenly spaced frames. Defaults to all.
            **options: Keyword arguments of `Renderer`.

        Returns:
            int64 array of shape `(box_count, 7)`, as for `Renderer.find_boxes`.
        """
        return Renderer(size, **options).find_boxes(self, Renderer.get_frame_indices(self, frames))

    def sound(self, **options: Any) -> np.ndarray:
        """Mix the episode's sound effects and music.

        Args:
            **options: Keyword arguments of `Mixer`.

        Returns:
            float32 waveform. By default it is mono at 22,050 Hz, of shape `(sample_count,)`.
        """
        return Mixer(**options).mix(self)
