"""Training, generation, search and evaluation with text, video and audio."""

from itertools import permutations

import datasets
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import read_json, read_mp4, run_cli
from transformers import AutoModel, AutoProcessor, DistilBertConfig, DistilBertModel, DistilBertTokenizer

import mugen_story as ms
from mugen_story.evaluation import array_cache
from mugen_story.media import decode_audio, encode_audio, encode_mp4
from mugen_story.models.conversion.convert import convert_checkpoint
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train


def assert_cli_succeeds(*arguments):
    assert run_cli(*arguments) is None


@pytest.fixture(scope="module")
def runs(quickstart, clips, tmp_path_factory):
    """Both VQ-VAEs, their token shards, one generator for all directions, and a clip as files."""
    directory = tmp_path_factory.mktemp("runs")
    for name in ("video", "audio"):
        assert_cli_succeeds(
            "train", f"{name}-vqvae-tiny", "--data", quickstart / "clips", "--output-dir", directory / name
        )
    assert_cli_succeeds(
        "data",
        "tokenize",
        quickstart / "clips",
        directory / "tokens",
        "--tokenizer",
        directory / "video",
        "--tokenizer",
        directory / "audio",
    )
    assert_cli_succeeds(
        "train",
        "generator-tiny",
        "--data",
        directory / "tokens",
        "--output-dir",
        directory / "all",
        "--directions",
        "all",
    )
    (directory / "video.mp4").write_bytes(encode_mp4(clips[0].render(90, 48), 15))
    (directory / "audio.wav").write_bytes(encode_audio(clips[0].sound(), "wav"))
    return directory


@pytest.mark.parametrize(("source", "target"), list(permutations(("text", "video", "audio"), 2)))
def test_cli_generates_in_every_direction(source, target, runs, tmp_path):
    inputs = {"text": "Mugen jumps", "video": runs / "video.mp4", "audio": runs / "audio.wav"}[source]
    output_path = tmp_path / {"text": "a.txt", "video": "a.mp4", "audio": "a.wav"}[target]
    assert_cli_succeeds("generate", "--model", runs / "all", f"--{source}", inputs, "--out", output_path)
    expected = ms.MugenPipeline.from_pretrained(runs / "all")(**{source: inputs}, output=target, seed=0)
    if target == "video":
        assert read_mp4(output_path)[2] == {"h264", "yuv420p", "aac"}  # with generated audio, or the input audio
        assert (expected.audio is not None) == (source == "text")
    elif target == "audio":
        assert np.allclose(decode_audio(output_path.read_bytes(), "a"), expected.audio[0], atol=1e-4)
    else:
        assert output_path.read_bytes().decode() == expected.text[0] + "\n"


def test_audio_tokens_load_with_datasets_and_tokenizers_include_processors(runs, quickstart):
    row = datasets.load_dataset(str(runs / "tokens"), split="test")[0]
    audio = ms.load_mugen(quickstart / "clips", "test")[0]["audio"]
    ids = AutoModel.from_pretrained(runs / "audio").encode(
        AutoProcessor.from_pretrained(runs / "audio")(audio=audio)["audio"]
    )
    assert len(row["audio.npy"]) == 68 and np.equal(row["audio.npy"], ids[0].numpy()).mean() > 0.7  # bfloat16 differs
    assert AutoProcessor.from_pretrained(runs / "all/video_tokenizer")(video=runs / "video.mp4")["videos"].shape == (
        1,
        4,
        32,
        32,
        3,
    )


def test_missing_tokens_mismatched_tokenizers_and_untrained_directions_are_rejected(runs, quickstart, tmp_path):
    command = ("train", "generator-tiny", "--data", quickstart / "tokens", "--output-dir", tmp_path / "out")
    assert "has no audio tokens" in run_cli(*command, "--directions", "text-audio")
    assert "another video tokenizer" in run_cli(*command, "--from-pretrained", runs / "all")
    assert "not trained for text->audio" in run_cli(
        "generate", "--model", quickstart / "generator", "--text", "a", "--out", tmp_path / "a.wav"
    )


def test_fine_tuning_starts_from_saved_weights_and_codebook(runs, quickstart, tmp_path):
    for recipe, name, data in (
        ("video-vqvae-tiny", "video", quickstart / "clips"),
        ("generator-tiny", "all", runs / "tokens"),
    ):
        flags = ("--from-pretrained", runs / name, "--max_steps", 1, "--learning_rate", 0)
        assert_cli_succeeds("train", recipe, "--data", data, "--output-dir", tmp_path / name, *flags)
    before, after = (AutoModel.from_pretrained(directory / "video").quantizer for directory in (runs, tmp_path))
    is_active_code = before.counts > 1.1
    assert (
        is_active_code.any()
        and torch.cosine_similarity(before.codes[is_active_code], after.codes[is_active_code]).min() > 0.95
    )
    torch.testing.assert_close(
        *(load_file(directory / "all/generator/model.safetensors") for directory in (runs, tmp_path))
    )


def test_saved_model_has_minimum_validation_loss(quickstart, tmp_path):
    flags = [
        "--max_steps=200",
        "--eval_steps=20",
        "--save_steps=20",
        "--save_total_limit=10",
        "--lr_scheduler_type=constant",
    ]
    run = train(load_recipe("retriever-tiny"), quickstart / "clips", tmp_path, flags)  # which overfits its 36 clips
    best = min((entry for entry in run["history"] if "eval_loss" in entry), key=lambda entry: entry["eval_loss"])
    assert run["evaluation"] == best and best["step"] < 200
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("", f"checkpoint-{best['step']}"))
    )


@pytest.fixture(scope="module")
def distilbert(tmp_path_factory):
    """A small random DistilBERT that replaces the download."""
    directory, vocabulary = (
        tmp_path_factory.mktemp("bert"),
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "mugen", "walks", "jumps"],
    )
    DistilBertModel(DistilBertConfig(vocab_size=8, dim=24, hidden_dim=24, n_layers=1)).save_pretrained(directory)
    DistilBertTokenizer({word: index for index, word in enumerate(vocabulary)}).save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("video-vqvae-paper", "--frames 8"),
        ("audio-vqvae-paper", "--compression 1024"),
        ("generator-paper", "--texts auto --directions audio-text --downsampled"),
        ("retriever-paper", "--texts auto,manual"),
    ],
)
def test_paper_recipes_train(recipe, options, runs, quickstart, distilbert, tmp_path):
    data = runs / "tokens" if recipe.startswith("generator") else quickstart / "clips"
    flags = "--max_steps 2 --per_device_train_batch_size 2 --logging_steps 1 --eval_strategy no --save_strategy no"
    backbone = ["--set", f"data.text_backbone={distilbert}"] * recipe.startswith("retriever")
    assert_cli_succeeds(
        "train", recipe, "--data", data, "--output-dir", tmp_path, *options.split(), *flags.split(), *backbone
    )
    steps = [entry for entry in read_json(tmp_path / "run.json")["history"] if "loss" in entry]
    assert len(steps) == 2 and all(0 < entry["loss"] < 100 for entry in steps) and steps[0]["loss"] != steps[1]["loss"]


def test_retriever_initializes_from_pretrained_backbones(reference, quickstart, distilbert, tmp_path):
    import runpy

    fill = runpy.run_path(str(reference.parent / "checkpoints/fill.py"))
    vggsound = fill["write_tree"](reference.parent / "checkpoints/fad_resnet18.json", tmp_path)
    pair = fill["fill_state_dict"](read_json(reference.parent / "checkpoints/retriever_video_audio.json"))
    s3d = {
        key.replace("visual_encoder.model", "module"): value for key, value in pair.items() if key.startswith("visual")
    }
    torch.save(s3d | {"module.fc.0.bias": torch.zeros(400)}, tmp_path / "s3d.pt")
    backbones = {"video": tmp_path / "s3d.pt", "audio": vggsound, "text": distilbert}
    recipe = load_recipe(
        "retriever-paper", ["data.texts=auto", *(f"data.{name}_backbone={path}" for name, path in backbones.items())]
    )
    flags = [
        "--max_steps=1",
        "--learning_rate=0",
        "--per_device_train_batch_size=2",
        "--eval_strategy=no",
        "--save_strategy=no",
    ]
    train(recipe, quickstart / "clips", tmp_path / "out", flags)
    encoders = AutoModel.from_pretrained(tmp_path / "out").encoders
    assert torch.equal(encoders["video"].backbone.features[0][0][0].weight, s3d["module.base.0.conv_s.weight"])
    convert_checkpoint(vggsound, tmp_path / "resnet")
    for name, source in (("audio", tmp_path / "resnet"), ("text", distilbert)):
        torch.testing.assert_close(
            list(encoders[name].backbone.parameters()), list(AutoModel.from_pretrained(source).parameters())
        )


@pytest.fixture(scope="module")
def retrievers(quickstart, tmp_path_factory):
    """A joint model and two pairwise ones, each overfitted to the training clips."""
    directory = tmp_path_factory.mktemp("retrievers")
    for modalities in ("video,audio,text", "video,audio", "video,text"):
        flags = ("--modalities", modalities, "--texts", "auto", "--max_steps", 150, "--eval_strategy", "no")
        assert_cli_succeeds(
            "train", "retriever-tiny", "--data", quickstart / "clips", "--output-dir", directory / modalities, *flags
        )
    return directory


@pytest.fixture(autouse=True)
def isolate_embedding_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(array_cache, "cached_assets_path", lambda *names: tmp_path / "embeddings")


def test_search_retrieves_clips_by_single_and_combined_modalities(retrievers, quickstart):
    rows, joint = list(ms.load_mugen(quickstart / "clips", size=32, frames=4))[:10], retrievers / "video,audio,text"
    for query in (["video"], ["audio"], ["text"], ["audio", "text"]):
        hit_count = 0
        for row in rows:
            inputs = {name: row["auto_text" if name == "text" else name] for name in query}
            hit_count += row["id"] in [hit.id for hit in ms.search(quickstart / "clips", joint, **inputs, top=3)]
        assert hit_count >= 7, query  # a random ranking would give fewer than one


def test_ensemble_sums_scores_and_caches_embeddings(retrievers, quickstart, runs, tmp_path, capsys):
    def compute_scores(models, **query):
        return {
            hit.id: hit.score
            for hit in ms.search(quickstart / "clips", [retrievers / name for name in models], top=99, **query)
        }

    by_audio, by_text = (
        compute_scores(["video,audio"], audio=runs / "audio.wav"),
        compute_scores(["video,text"], text="Mugen jumps"),
    )
    modification_times = {path: path.stat().st_mtime_ns for path in (tmp_path / "embeddings").rglob("*")}
    ensemble_scores = compute_scores(["video,audio", "video,text"], audio=runs / "audio.wav", text="Mugen jumps")
    assert len(ensemble_scores) == 40 and ensemble_scores == pytest.approx(
        {clip_id: by_audio[clip_id] + by_text[clip_id] for clip_id in ensemble_scores}, abs=1e-4
    )
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "embeddings").rglob("*")} == modification_times

    command = ("search", quickstart / "clips", "--model", retrievers / "video,text")
    assert_cli_succeeds(*command, "--text", "Mugen jumps", "--top", 2)
    assert [line.split("\t")[2] for line in capsys.readouterr().out.splitlines()] == list(by_text)[:2]
    assert "cannot compare audio" in run_cli(*command, "--audio", runs / "audio.wav")
    assert "one or two" in run_cli(*command)


@pytest.mark.parametrize(
    "direction", ["text-video", "audio-video", "video-audio", "text-audio", "video-text", "audio-text"]
)
def test_cli_evaluates_every_direction(direction, runs, quickstart, tmp_path):
    assert_cli_succeeds(
        "evaluate", "mugen", quickstart / "clips", runs / "all", "--direction", direction, "--out", tmp_path / "r"
    )
    scores, target = read_json(tmp_path / "r.json")["scores"], direction.split("-")[1]
    assert ("reconstruction" in scores) == (target != "text")
    assert ("BLEU-4" if target == "text" else "BLEU-4 (captioner)") in scores["all"]
    assert ("sync error" in scores["all"]) == (direction in ("text-video", "audio-video", "video-audio"))
