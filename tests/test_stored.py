"""Files that a release stored open in later releases, and a newer format version is rejected."""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import torch
from support import ROOT, compute_sha256, read_json, read_mp4, run_cli
from transformers import AutoConfig, AutoModel, AutoProcessor

import mugen_story as ms
import mugen_story.models
from mugen_story.evaluation.samples import SampleDirectory, read_sample_metadata
from mugen_story.evaluation.study.storage import Study
from mugen_story.evaluation.study.votes import read_votes
from mugen_story.media import decode_array
from mugen_story.training.data.token_shards import load_tokens

STORED_DIRECTORY = ROOT / "tests/stored"
RELEASES = sorted(path.stem for path in STORED_DIRECTORY.glob("*.json"))
TEXTS = ["Mugen climbs a ladder", "He jumps over a frog"]
# Synthetic inputs, so that the results do not depend on the game's art or audio.
VIDEO = (np.indices((4, 32, 32, 3)).T @ [9, 5, 3, 70] % 256).T.astype(np.uint8)
WAVEFORM = np.sin(np.arange(70_560) ** 1.3 / 300).astype(np.float32) / 2


def summarize_array(values):
    """Return the shape, mean, standard deviation and ten entries. uint8 is scaled so that 1 is within tolerance."""
    array = np.asarray(values.detach() if isinstance(values, torch.Tensor) else values)
    flat = array.ravel().astype(float) / (4000 if array.dtype == np.uint8 else 1)
    entries = flat[np.linspace(0, flat.size - 1, 10).astype(int)]
    return [*array.shape, *np.round([flat.mean(), flat.std(), *entries], 4).tolist()]


def compute_digest(content):
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def get_row_metadata(row):
    """Return all columns of `row` except frames. The game state is in the official JSON format."""
    metadata = {name: value for name, value in row.items() if name not in ("episode", "context", "target")}
    return metadata | ({"state": json.loads(row["episode"].to_json())} if "episode" in row else {})


def list_verified_splits(directory, config="default"):
    assert run_cli("data", "verify", directory) is None
    return ms.ShardFolder.open(directory).manifest.get_split_sizes(config)


def open_clips(directory):
    rows = [
        row
        for split in list_verified_splits(directory)
        for row in ms.load_mugen(directory, split, modalities=["episode", "text"], streaming=True)
    ]
    return {row["id"]: compute_digest(get_row_metadata(row)) for row in rows}


def open_stories(directory):
    manifest, contents = ms.ShardFolder.open(directory).manifest, {}
    modalities = ["episode"] if manifest.source == "engine" else None
    for config in manifest.configs:
        for split in list_verified_splits(directory, config):
            for row in ms.load_storybench(directory, *config.split("-"), split, modalities=modalities, streaming=True):
                videos = [summarize_array(row[name]) for name in ("context", "target") if np.any(row.get(name))]
                contents[f"{config} {row['id']}"] = [compute_digest(get_row_metadata(row)), *videos]
    return contents


def open_tokens(directory):
    rows = [
        row
        for split in list_verified_splits(directory)
        for row in load_tokens(ms.ShardFolder.open(directory), split, "default")
    ]
    arrays = {name: np.stack([decode_array(row.pop(name)) for row in rows]) for name in ("video", "plan", "audio")}
    tokenizers = [AutoModel.from_pretrained(directory / f"{name}_tokenizer") for name in ("video", "audio")]
    return {name: [*ids.shape, compute_sha256(ids)] for name, ids in arrays.items()} | {
        "texts": compute_digest(rows),
        "tokenizers": [tokenizer.compute_fingerprint() for tokenizer in tokenizers],
    }


def open_tokenizer(directory):
    model, processor = AutoModel.from_pretrained(directory), AutoProcessor.from_pretrained(directory)
    (batch,) = processor(**{model.modality: [VIDEO if model.modality == "video" else WAVEFORM]}).values()
    ids = model.encode(batch)
    all_ids = torch.arange(ids.numel()).view(ids.shape) % len(model.codebook)
    return {
        "weights": model.compute_fingerprint(),
        "ids": summarize_array(ids),
        "decoded": summarize_array(model.decode(all_ids)),
    }


def open_retriever(directory):
    inputs = AutoProcessor.from_pretrained(directory)(video=[VIDEO], audio=[WAVEFORM], text=TEXTS[:1])
    output = AutoModel.from_pretrained(directory)(**inputs)
    return {name: summarize_array(output[f"{name}_embeds"]) for name in ("video", "audio", "text")}


def open_event_reader(directory):
    return summarize_array(AutoModel.from_pretrained(directory)(VIDEO[None], fps=8).logits)


def open_agent(directory):
    return summarize_array(AutoModel.from_pretrained(directory)(VIDEO, np.eye(4, 2)))


def open_generator(directory):
    pipe = ms.MugenPipeline.from_pretrained(directory)
    output = pipe(text=TEXTS[0], seed=0, precision="float32")
    caption = pipe(video=[VIDEO], output="text", precision="float32").text
    return {"weights": pipe.generator.compute_fingerprint(), "caption": caption} | {
        name: summarize_array(getattr(output, name)) for name in ("tokens", "video", "audio")
    }


def open_story_model(directory):
    pipe = ms.StoryPipeline.from_pretrained(directory)
    output = pipe(TEXTS, [3, 4], seed=1, precision="float32")
    return {"weights": pipe.generator.compute_fingerprint(), "fps": output.fps, "video": summarize_array(output.video)}


def resume_run(directory):
    """Resume an interrupted run, and return the losses from before and after the interruption."""
    recipe, data = directory.with_name("recipe.yaml"), directory.with_name("clips")
    assert run_cli("train", recipe, "--data", data, "--output-dir", directory) is None
    return [round(entry["loss"], 4) for entry in read_json(directory / "run.json")["history"] if "loss" in entry]


def open_samples(directory):
    ids = [path.name.removesuffix(".0.mp4") for path in sorted(directory.glob("*.mp4"))]
    samples = SampleDirectory(directory, ids, "video")
    return {"record": compute_digest(read_sample_metadata(directory))} | {
        id: summarize_array(samples.read(id, 0)) for id in ids
    }


def open_report(path):
    assert run_cli("evaluate", "compare", path, path, "--out", path.with_name("compared")) is None
    scores = read_json(path.with_name("compared.json"))["scores"]
    return {
        name: [score["mean"] for score in system_scores.values()]
        for name, system_scores in scores.items()
        if "(" not in name
    }


def open_study(directory):
    assert run_cli("study", "report", directory, "--out", directory.with_name("study-report")) is None
    study = Study.open(directory)
    return {
        "items": [[item.id, *(len(read_mp4(directory / file)[0]) for file in item.files)] for item in study.items],
        "votes": [[vote.rater, vote.item, vote.swapped, *vote.answers.values()] for vote in read_votes(study)[0]],
        "rated": read_json(directory.with_name("study-report.json"))["rated"],
    }


TOKENIZERS = ("compact-tokenizer", "video-vqvae", "audio-vqvae", "cvivit", "scene-tokenizer", "effect-tokenizer")
READERS = {
    **dict.fromkeys(("clips", "levels"), open_clips),
    **dict.fromkeys(("stories", "filmed-stories", "unfilmed-stories"), open_stories),
    "tokens": open_tokens,
    **dict.fromkeys(TOKENIZERS, open_tokenizer),
    "retriever": open_retriever,
    "event-reader": open_event_reader,
    "agent": open_agent,
    **dict.fromkeys(("generator", "scene-generator"), open_generator),
    **dict.fromkeys(("story", "scene-story"), open_story_model),
    "interrupted-run": resume_run,
    "samples": open_samples,
    "report.json": open_report,
    "study": open_study,
}


def to_approximate(content):
    if isinstance(content, dict):
        return {name: to_approximate(value) for name, value in content.items()}
    if isinstance(content, list):
        return list(map(to_approximate, content))
    return pytest.approx(content, abs=5e-4) if isinstance(content, float) else content


@pytest.fixture(scope="module")
def releases_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for release in RELEASES:
        shutil.unpack_archive(STORED_DIRECTORY / f"{release}.tar.xz", directory / release, filter="data")
    return directory


@pytest.fixture
def latest_release(releases_directory, tmp_path, monkeypatch):
    """A writable copy of the latest release's examples, as the working directory."""
    monkeypatch.chdir(directory := shutil.copytree(releases_directory / RELEASES[-1], tmp_path / "stored"))
    return directory


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in read_json(STORED_DIRECTORY / f"{release}.json")],
)
def test_stored_example_matches_recorded_content(release, name, releases_directory, tmp_path):
    directory = shutil.copytree(releases_directory / release, tmp_path / "stored")
    assert READERS[name](directory / name) == to_approximate(read_json(STORED_DIRECTORY / f"{release}.json")[name])


def test_every_type_of_model_is_stored(releases_directory):
    stored = {type(AutoConfig.from_pretrained(path.parent)) for path in releases_directory.rglob("config.json")}
    assert stored == {
        config_class for name, config_class in vars(mugen_story.models).items() if name.endswith("Config")
    } - {AutoConfig}


def write_future_value(path, key, value):
    path.write_text(json.dumps(read_json(path) | {key: value, "a later field": []}))


GENERATE = "generate --text jump --out a.mp4 --model generator"
REPORT_STUDY = "study report study --out a"


@pytest.mark.parametrize(
    ("file", "key", "command"),
    [
        ("clips/manifest.json", "version", "data verify clips"),
        ("stories/manifest.json", "version", "data stats stories"),
        ("tokens/manifest.json", "version", "train generator-tiny --data tokens --output-dir a"),
        ("cvivit/config.json", "format_version", "data tokenize clips a --tokenizer cvivit"),
        ("generator/generator/config.json", "format_version", GENERATE),
        ("generator/model_index.json", "_format_version", GENERATE),
        ("story/model_index.json", "_format_version", "story stories --model story --out a"),
        ("story/run.json", "version", "publish model story me/story --dry-run"),
        ("interrupted-run/run.json", "version", "train recipe.yaml --data clips --output-dir interrupted-run"),
        ("samples/samples.json", "version", "evaluate storybench stories samples --out a"),
        ("report.json", "version", "evaluate compare report.json report.json --out a"),
        ("study/study.json", "version", REPORT_STUDY),
    ],
)
def test_newer_format_version_is_rejected(file, key, command, latest_release):
    write_future_value(latest_release / file, key, 99)
    assert re.search(r"format 99, newer than \d+\. Upgrade mugen-story\.", run_cli(*command.split()))


def test_newer_vote_schema_is_rejected(latest_release):
    with closing(sqlite3.connect("study/votes.sqlite")) as db:
        db.executescript("DROP TABLE study; PRAGMA user_version = 99")
    assert "votes.sqlite has format 99, newer than 1. Upgrade mugen-story." in run_cli(*REPORT_STUDY.split())


def test_newer_game_state_is_rejected(latest_release):
    directory = ms.ShardFolder.open("clips")
    state = next(directory.read(directory.manifest.shards[0]))["state"]
    with pytest.raises(ms.MugenStoryError, match="format 99, newer than 1"):
        ms.Episode.from_bytes(state[:4] + bytes([99]) + state[5:])
