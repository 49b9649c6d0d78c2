"""Helpers for datasets of game state: their shard members, art and audio."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.mixer import TRACKS, Mixer
from mugen_story.hub_datasets.art.packs import Art, ArtPack, load_art_pack
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, THEMES
from mugen_story.hub_datasets.game.state import MAX_FRAMES
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.media import decode_audio

STATE_MEMBERS = {"json": "json", "state": "binary"}
_ART_DIRECTORY = "art"


def make_members(sample_id: str, episode: Episode, *, player: str, auto_text: str, manual_texts: list[str]) -> Members:
    """Encode a clip or level as the members of a shard sample.

    Args:
        sample_id: The row's id.
        episode: The clip or level.
        player: Name of the player or agent.
        auto_text: The template caption.
        manual_texts: Manual captions.

    Returns:
        The `json` and `state` members.
    """
    metadata = {
        "id": sample_id,
        "auto_text": auto_text,
        "manual_texts": manual_texts,
        "player": player,
        "level_seed": episode.level_seed,
        "theme": THEMES[episode.theme],
    }
    return {"json": orjson.dumps(metadata), "state": episode.to_bytes()}


def open_game_dataset(path: PathLike | ShardFolder) -> ShardFolder:
    """Open a dataset of game clips or levels.

    Args:
        path: A directory, a Hub id, or an open dataset.

    Returns:
        The dataset.

    Raises:
        MugenStoryError: If the dataset is of another kind.
    """
    dataset = path if isinstance(path, ShardFolder) else ShardFolder.open(path)
    is_derived = dataset.manifest.kind != "videos"
    next_step = "Pass the dataset that it was made from." if is_derived else "Pass the output of `data play`."
    dataset.manifest.require_kind(("clips", "levels"), dataset.location, next_step)
    return dataset


def open_clip_dataset(path: PathLike | ShardFolder) -> ShardFolder:
    """Open a dataset of game clips.

    Args:
        path: A directory, a Hub id, or an open dataset.

    Returns:
        The dataset.

    Raises:
        MugenStoryError: If the dataset is of another kind, including complete levels.
    """
    dataset = open_game_dataset(path)
    dataset.manifest.require_kind(("clips",), dataset.location, "Pass a dataset of clips.")
    return dataset


def check_frame_count(frames: int | None, kind: str) -> None:
    """Raise `MugenStoryError` if a requested number of frames is out of range.

    Args:
        frames: The number of frames to render, or None.
        kind: The dataset's kind. The maximum is 96 for "clips", and `MAX_FRAMES` otherwise.
    """
    if frames is not None:
        check_count("The number of frames", frames, 1, CLIP_FRAMES if kind == "clips" else MAX_FRAMES)


def load_dataset_art(dataset: ShardFolder, art: Art | None = None) -> ArtPack:
    """Load the art pack to render a dataset with.

    Args:
        dataset: The dataset.
        art: Overrides the pack in the dataset's manifest.

    Returns:
        The pack.
    """
    if art is None:
        art = dataset.get_subdirectory(_ART_DIRECTORY) if dataset.manifest.art == "custom" else dataset.manifest.art
    return load_art_pack(art)


def load_art_for_model(dataset: ShardFolder, art: Art | None, model_art: str | None) -> ArtPack:
    """Load the art pack to render a dataset with, and check that it matches a model.

    Args:
        dataset: The dataset.
        art: Overrides the pack in the dataset's manifest, and disables the check.
        model_art: Name of the pack that the model was trained on, or None to disable the check.

    Returns:
        The pack.

    Raises:
        MugenStoryError: If the dataset's pack is not `model_art`.
    """
    pack = load_dataset_art(dataset, art)
    if art is None and model_art not in (None, pack.name):
        raise MugenStoryError(
            f"The model was trained on the {model_art} art, but {dataset.location} uses the {pack.name} art. "
            "Use a model trained on this art, or select the art to render with --art."
        )
    return pack


def get_art_writers(pack: ArtPack) -> dict[str, Callable[[Path], Any]]:
    """Return the writers that copy custom art into a dataset, so that it renders identically on any machine.

    Args:
        pack: The dataset's art pack.

    Returns:
        The `subdirectory_writers` argument of `build_dataset`. It is empty unless `pack` is custom.
    """

    def copy_files(output_directory: Path) -> None:
        for name, path in pack.custom_files:
            (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, output_directory / f"{name}{path.suffix}")

    return {_ART_DIRECTORY: copy_files} if pack.custom_files else {}


def should_use_recordings(mixer: Mixer) -> bool:
    """Return whether a release's recorded audio can replace a mixer's output.

    Args:
        mixer: The requested audio options.

    Returns:
        True if `mixer` has the options of the recordings: official art, both tracks, and no theme override.
    """
    return mixer.pack.name == "official" and mixer.tracks == set(TRACKS) and mixer.theme is None


def load_sample_audio(members: Members, episode: Episode, mixer: Mixer) -> np.ndarray:
    """Decode a sample's recorded audio if it matches the requested options, or else mix the audio.

    Args:
        members: The sample's shard members.
        episode: The sample's game state.
        mixer: The requested audio options.

    Returns:
        float32 waveform of shape `(sample_count,)`, or `(sample_count, 2)` from a stereo mixer.
    """
    use_recording = "flac" in members and should_use_recordings(mixer)
    return decode_audio(members["flac"], "A clip's recorded audio") if use_recording else mixer.mix(episode)
