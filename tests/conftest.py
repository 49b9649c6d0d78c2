"""Isolation from the network and the caller's settings, and the fixtures that several test packages share."""

import os
import tempfile
import zipfile

import pytest
import torch
from support import REFERENCE, run_cli, write_release

# The caller's tokens, cache directories, endpoints and timeouts must not affect a test.
for _name in list(os.environ):
    if _name.startswith(("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "DIFFUSERS_")):
        del os.environ[_name]
# Tests must not access the network. With this variable set, the official art is never downloaded.
os.environ["MUGEN_STORY_ASSETS"] = str(REFERENCE / "mugen" / "assets")
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0", HF_HUB_DISABLE_UPDATE_CHECK="1")
os.environ.update(HF_ENDPOINT="http://127.0.0.1:9", HF_HUB_DISABLE_XET="1", HF_HUB_OFFLINE="1")
_CACHE = tempfile.TemporaryDirectory()  # the libraries read its name once, when they are imported
os.environ["HF_HOME"] = _CACHE.name
if not torch.cuda.is_available():  # Triton reads this once, when torch first imports it
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def reference():
    """The directory of reference outputs from the official MUGEN programs."""
    if not (REFERENCE / "mugen").is_dir():
        reason = f"no reference data in {REFERENCE}; set MUGEN_STORY_REFERENCE"
        (pytest.fail if os.environ.get("MUGEN_STORY_REQUIRE_REFERENCE") == "1" else pytest.skip)(reason)
    return REFERENCE / "mugen"


@pytest.fixture(scope="session")
def official_episodes(reference):
    """Every clip of the miniature release and every complete level, by id."""
    from mugen_story import Episode

    episodes = {}
    for archive, member_directory in (("release.zip", "/video_metadata/"), ("levels.zip", "levels/")):
        with zipfile.ZipFile(reference / archive) as zip_file:
            for name in zip_file.namelist():
                if member_directory in name and name.endswith(".json"):
                    episode_id = name.split("/")[-1].removesuffix(".json")
                    episodes[episode_id] = Episode.from_json_bytes(zip_file.read(name), name)
    return episodes


@pytest.fixture(scope="session")
def level_episodes():
    """Complete levels, three per player."""
    from mugen_story import PLAYERS, Episode, Level

    levels = [(Level.from_seed(seed), player) for seed, player in enumerate([*PLAYERS.values()] * 3)]
    return [Episode.from_actions(level, player.play(level)) for level, player in levels]


@pytest.fixture(scope="session")
def clips(level_episodes):
    from mugen_story.hub_datasets.mugen.play import cut_clips

    return [clip for episode in level_episodes for clip in cut_clips(episode)]


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A dataset of 60 generated clips. Copy the directory before modifying it."""
    from mugen_story.hub_datasets.mugen.play import play_dataset

    directory = tmp_path_factory.mktemp("dataset") / "clips"
    play_dataset(directory, 60, seed=1)
    return directory


@pytest.fixture(scope="session")
def stories(tmp_path_factory):
    """A dataset of 40 generated stories. Copy the directory before modifying it."""
    from mugen_story.hub_datasets.stories.engine import play_storybench

    directory = tmp_path_factory.mktemp("stories") / "stories"
    play_storybench(directory, 40, seed=1)
    return directory


@pytest.fixture
def release(tmp_path, clips):
    return write_release(tmp_path / "download" / "coinrun", clips)


@pytest.fixture(scope="session")
def quickstart(tmp_path_factory):
    """The output of the tiny quickstart: clips, tokenizer, tokens and generator."""
    directory = tmp_path_factory.mktemp("quickstart")
    assert run_cli("quickstart", "--tiny", "--out", directory) is None
    return directory


@pytest.fixture(scope="session")
def story_models(tmp_path_factory, stories, quickstart):
    """The directories of a tiny C-ViViT, a story model that uses it, and one that uses the compact tokenizer."""
    directory = tmp_path_factory.mktemp("story_models")
    assert run_cli("train", "cvivit-tiny", "--data", stories, "--output-dir", directory / "tokenizer") is None
    for name, tokenizer in (("cvivit", directory / "tokenizer"), ("compact", quickstart / "tokenizer")):
        arguments = ("--data", stories, "--tokenizer", tokenizer, "--output-dir", directory / name)
        assert run_cli("train", "story-tiny", *arguments) is None
    return {name: directory / name for name in ("tokenizer", "cvivit", "compact")}
