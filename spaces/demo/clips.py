"""The clips that the demo searches, displays and offers as examples."""

from functools import cached_property

from huggingface_hub import cached_assets_path

from mugen_story import __version__
from mugen_story.hub_datasets.clips.base import ClipSource
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.level import Level
from mugen_story.hub_datasets.game.players import PLAYERS
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS
from mugen_story.hub_datasets.mugen.play import play_dataset
from mugen_story.hub_datasets.shards.manifest import SPLITS
from mugen_story.spaces.demo.outputs import save_audio, save_video

DEFAULT_CLIP_COUNT = 400
_PROMPT_COUNT = 4
_EXAMPLES = (("collector", 7, 96), ("hunter", 12, 30), ("climber", 3, 30))  # (player, level seed, start frame)


class ClipProvider:
    """The demo's dataset.

    Args:
        data: A dataset of clips. If None, `DEFAULT_CLIP_COUNT` clips are generated on first use and cached under
            `HF_HOME`.
    """

    def __init__(self, data: str | None) -> None:
        self._custom_source = open_clip_source(data) if data else None
        self.splits = list(self._custom_source.shards.manifest.get_split_sizes() if self._custom_source else SPLITS)

    @cached_property
    def source(self) -> ClipSource:
        """The dataset. The first access generates the default one, unless it is cached."""
        directory = cached_assets_path("mugen-story", "demo") / __version__
        return self._custom_source or open_clip_source(play_dataset(directory, DEFAULT_CLIP_COUNT))

    def list_example_prompts(self) -> list[str]:
        """Return up to four captions of imported videos, or none for game clips, for which the tabs have prompts."""
        source = self._custom_source
        if source is None or source.has_game_state:
            return []
        clips = source.iterate_clips(source.shards.manifest.shards[0])
        return list(dict.fromkeys(clip.caption for clip in clips if clip.caption))[:_PROMPT_COUNT]


def encode_clip_file(clip: Clip, size: int) -> str:
    """Write a clip and its audio as an MP4 file that Gradio can serve.

    Args:
        clip: The clip.
        size: The frame size of a game clip, in pixels. Imported videos keep their stored size.

    Returns:
        The file's path.
    """
    audio = clip.read_audio() if clip.has_audio else None
    return save_video("clip", clip.read_video(clip.source.size or size), clip.source.fps, audio)


def play_level(player: str, seed: int) -> Episode:
    """Play one level with a scripted player.

    Args:
        player: A key of `PLAYERS`.
        seed: The level's seed.

    Returns:
        The complete episode.
    """
    level = Level.from_seed(seed)
    return Episode.from_actions(level, PLAYERS[player].play(level))


def create_example_files() -> dict[str, dict[str, str]]:
    """Render the example inputs of the Generate and Search tabs.

    Returns:
        For "video" and for "audio", file paths by label.
    """
    videos, audios = {}, {}
    for player, seed, start_frame in _EXAMPLES:
        episode = play_level(player, seed)[start_frame : start_frame + CLIP_FRAMES]
        label = f"The {player}"
        videos[label] = save_video(player, episode.render(256), FPS)
        audios[label] = save_audio(player, episode.sound())
    return {"video": videos, "audio": audios}
