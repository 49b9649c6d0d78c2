"""A truncated, modified or missing shard or manifest raises an error, and never yields fewer or different rows.

With MUGEN_STORY_THOROUGH=1, each shard is truncated at every tar block, and each byte of a manifest is modified.
"""

import json
import os
import random
import shutil
import tarfile
from contextlib import contextmanager
from functools import partial

import pytest
from huggingface_hub import HfApi
from support import read_json
from support.hub import run_mock_hub

import mugen_story as ms
from mugen_story import MugenStoryError, ShardFolder
from mugen_story.hub_datasets.mugen.export import export_dataset
from mugen_story.hub_datasets.mugen.play import play_dataset
from mugen_story.hub_datasets.mugen.stats_page import write_stats_page
from mugen_story.hub_datasets.shards.verify import verify_dataset
from mugen_story.hub_datasets.stories.engine import play_storybench
from mugen_story.hub_datasets.stories.export import export_stories
from mugen_story.hub_datasets.stories.stats_page import write_story_stats
from mugen_story.training.data.token_shards import load_tokens, tokenize_dataset

IS_THOROUGH = os.environ.get("MUGEN_STORY_THOROUGH") == "1"
SHARDS = {
    "clips": "train-00000-main.tar",
    "stories": "mugen-story_cont-train-00000-main.tar",
    "tokens": "train-00000-main.tar",
}
LOADERS = {
    "clips, indexed": partial(ms.load_mugen, modalities=("text", "episode")),
    "clips, streaming": partial(ms.load_mugen, modalities=("text", "episode"), streaming=True),
    "stories, indexed": partial(ms.load_storybench, split="train", modalities="episode"),
    "stories, streaming": partial(ms.load_storybench, split="train", modalities="episode", streaming=True),
    "tokens, indexed": lambda path: load_tokens(ShardFolder.open(path), "train", "default"),
}
COMMANDS = {
    **{f"{kind}, verify": lambda path, output_path: verify_dataset(path) for kind in SHARDS},
    "clips, stats": write_stats_page,
    "clips, export": partial(export_dataset, splits=["train"], size=32, frames=1),
    "clips, export to shards": partial(export_dataset, format="shards", splits=["train"], size=32, frames=1),
    "stories, stats": write_story_stats,
    "stories, export": partial(export_stories, splits=["train"], size=32),
}


@pytest.fixture(scope="module")
def datasets_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("built")
    play_dataset(directory / "clips", 8, seed=2)
    play_storybench(directory / "stories", 4, seed=2)
    tokenize_dataset(directory / "clips", directory / "tokens", [ms.starter("audio_tokenizer")])
    return directory


@pytest.fixture
def dataset_copy(datasets_directory, name, tmp_path):
    kind = name.partition(",")[0]
    return shutil.copytree(datasets_directory / kind, tmp_path / kind)


def sample_positions(positions, count):
    return positions if IS_THOROUGH else random.Random(0).sample(positions, min(count, len(positions)))


def flip_bit(content, position):
    return content[:position] + bytes([content[position] ^ 1 << position % 8]) + content[position + 1 :]


def iterate_corruptions(content, count):
    """Yield corrupted versions of `content`, and finally None for a missing file."""
    random_positions = sample_positions(random.Random(1).sample(range(len(content)), 40), count)
    yield from (content[:end] for end in sample_positions(range(0, len(content), tarfile.BLOCKSIZE), count))
    yield from (content[:end] for end in random_positions)
    yield from (flip_bit(content, position) for position in random_positions)
    yield from (content.replace(b"Mugen", b"Nugem"), content + bytes(tarfile.BLOCKSIZE), None)


@contextmanager
def replace_file(path, content):
    original = path.read_bytes()
    path.unlink() if content is None else path.write_bytes(content)
    yield
    path.write_bytes(original)


@pytest.mark.parametrize("name", LOADERS)
def test_corrupted_shard_raises_even_with_a_warm_cache(name, dataset_copy):
    shard, load = dataset_copy / SHARDS[dataset_copy.name], LOADERS[name]
    rows = list(load(dataset_copy))
    for content in iterate_corruptions(shard.read_bytes(), 8):
        with replace_file(shard, content), pytest.raises(MugenStoryError, match=shard.name):
            next(iter(load(dataset_copy)))
    assert list(load(dataset_copy)) == rows


@pytest.mark.parametrize("name", [name for name in LOADERS if "streaming" in name])
def test_shard_corrupted_under_an_open_stream_raises(name, dataset_copy):
    shard, stream = dataset_copy / SHARDS[dataset_copy.name], LOADERS[name](dataset_copy)
    for content in iterate_corruptions(shard.read_bytes(), 8):
        with replace_file(shard, content), pytest.raises(MugenStoryError, match=shard.name):
            next(iter(stream))


@pytest.mark.parametrize("name", COMMANDS)
def test_command_rejects_corrupted_shard_and_writes_nothing(name, dataset_copy, tmp_path):
    shard = dataset_copy / SHARDS[dataset_copy.name]
    for content in iterate_corruptions(shard.read_bytes(), 1):
        with replace_file(shard, content), pytest.raises(MugenStoryError, match=shard.name):
            COMMANDS[name](dataset_copy, tmp_path / "out")
        assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", LOADERS)
def test_corrupted_manifest_raises_or_changes_no_row(name, dataset_copy):
    manifest, load = dataset_copy / "manifest.json", LOADERS[name]
    rows, original = list(load(dataset_copy)), manifest.read_bytes().rstrip()
    for end in sample_positions(range(len(original)), 10):
        with replace_file(manifest, original[:end]), pytest.raises(MugenStoryError, match="corrupted"):
            load(dataset_copy)
    for position in sample_positions(range(len(original)), 25):
        with replace_file(manifest, flip_bit(original, position)):
            try:
                actual = list(load(dataset_copy))
            except MugenStoryError:
                continue
            assert actual == rows, original[max(position - 40, 0) : position + 1]


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize(
    "change", [{"split": "test"}, {"split": "trail"}, {"rows": 0}, {"rows": 1}, {"name": "train.tar"}, None], ids=str
)
def test_wrong_or_missing_manifest_entry_raises(change, name, dataset_copy):
    manifest = read_json(dataset_copy / "manifest.json")
    entry = next(shard for shard in manifest["shards"] if shard["name"] == SHARDS[dataset_copy.name])
    # A second shard, so that the split still exists without the first.
    second = entry | {"name": entry["name"].replace("00000", "00001")}
    shutil.copy(dataset_copy / entry["name"], dataset_copy / second["name"])
    others = [shard for shard in manifest["shards"] if shard is not entry]
    shards = [*([entry | change] if change else []), second, *others]
    (dataset_copy / "manifest.json").write_text(json.dumps(manifest | {"shards": shards}))
    with pytest.raises(MugenStoryError, match="manifest"):
        next(iter(LOADERS[name](dataset_copy)))


@pytest.mark.parametrize(
    ("name", "original", "misspelled"),
    [("tokens, indexed", b"audio.npy", b"audio.npx"), ("stories, indexed", b'"engine",', b'"engime",')],
)
def test_misspelled_manifest_value_that_selects_columns_raises(name, original, misspelled, dataset_copy):
    (dataset_copy / "manifest.json").write_bytes(
        (dataset_copy / "manifest.json").read_bytes().replace(original, misspelled)
    )
    with pytest.raises(MugenStoryError, match="manifest"):
        LOADERS[name](dataset_copy)


def test_hub_dataset_is_verified_at_its_current_revision(datasets_directory, dataset):
    with run_mock_hub() as hub:
        for source in (dataset, datasets_directory / "clips"):
            ms.publish_dataset(source, "me/clips", overwrite=True)
            assert verify_dataset("me/clips") == ShardFolder.open(source).manifest
        cached = ShardFolder.open("me/clips").get_local_directory() / SHARDS["clips"]
        corrupted = flip_bit(cached.read_bytes(), 600)
        cached.write_bytes(corrupted)
        verify_dataset("me/clips")  # downloads the shard again
        assert cached.read_bytes() != corrupted

        HfApi(hub.url).upload_file(
            path_or_fileobj=corrupted, path_in_repo=SHARDS["clips"], repo_id="me/clips", repo_type="dataset"
        )
        with pytest.raises(MugenStoryError, match="wrong checksum"):
            next(iter(ms.load_mugen("me/clips", streaming=True)))
