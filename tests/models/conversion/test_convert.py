"""Checkpoint conversion. Converted models are compared with the original code's outputs for the same weights."""

import argparse
import importlib.util
import shutil

import numpy as np
import pytest
import torch
from support import read_mp4, run_cli
from transformers import AutoModel, AutoProcessor

from mugen_story import MugenPipeline, MugenStoryError
from mugen_story.models.conversion.convert import convert_checkpoint
from mugen_story.models.tokenization_text import decode_texts, encode_texts
from mugen_story.models.utils.sampling import Sampling


class ReferenceCheckpoints:
    """Writes checkpoints in the authors' formats from the reference manifests in `directory`."""

    def __init__(self, directory, output_directory):
        spec = importlib.util.spec_from_file_location("fill", directory / "fill.py")
        self.fill = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.fill)
        self.directory, self.output_directory = directory, output_directory

    def write_checkpoint(self, name):
        return self.fill.write_tree(self.directory / f"{name}.json", self.output_directory / "download")

    def convert(self, name, **options):
        """Return the converted model's directory, the reference inputs, and the original code's outputs."""
        convert_checkpoint(self.write_checkpoint(name), self.output_directory / "converted", **options)
        inputs = self.fill.load_manifest(self.directory / f"{name}.json")["inputs"]
        input_arrays = {key: self.fill.make_input(spec) for key, spec in inputs.items()}
        return self.output_directory / "converted", input_arrays, dict(np.load(self.directory / f"{name}.npz"))


@pytest.fixture
def checkpoints(reference, tmp_path):
    with torch.no_grad():
        yield ReferenceCheckpoints(reference.parent / "checkpoints", tmp_path)
    shutil.rmtree(tmp_path)  # a retriever is 700 MB


def assert_close(actual, expected, atol=1e-4):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=atol, rtol=0)


def assert_pixels_close(actual, expected):
    """Truncation to uint8 occasionally turns a rounding error into a difference of one level."""
    difference = np.abs(np.asarray(actual).astype(int) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.01


@pytest.mark.parametrize("name", ["small", "kernel4", "paper"])
def test_video_vqvae(name, checkpoints):
    directory, inputs, expected = checkpoints.convert(f"video_vqvae_{name}")
    model = AutoModel.from_pretrained(directory)
    output = model(inputs["video"])
    assert np.array_equal(model.encode(inputs["video"]), expected["codes"])
    for field, reference_name in (
        ("latents",) * 2,
        ("reconstruction",) * 2,
        ("reconstruction_loss", "recon_loss"),
        ("perplexity",) * 2,
    ):
        assert_close(output[field], expected[reference_name])
    assert_close(output.loss, expected["recon_loss"] + expected["commitment_loss"])
    if name != "paper":
        assert_pixels_close(model.decode(expected["codes"]), expected["reconstruction_uint8"])
        with torch.enable_grad():
            assert_close(
                model.train()(inputs["video"]).loss.item(),
                expected["train_recon_loss"] + expected["train_commitment_loss"],
            )
        for field, reference_name in (("codes", "codebook"), ("counts", "N"), ("sums", "z_avg")):
            assert_close(getattr(model.quantizer, field), expected[f"train_{reference_name}"])


@pytest.mark.parametrize("name", ["small", "128x", "256x", "512x", "1024x"])
def test_audio_vqvae(name, checkpoints):
    directory, inputs, expected = checkpoints.convert(f"audio_vqvae_{name}")
    model, audio = AutoModel.from_pretrained(directory), inputs["audio"].mean(-1)
    assert np.array_equal(model.encode(audio), expected["codes"])
    assert_close(model(audio).latents, expected["latents"])
    assert_close(model.decode(expected["codes"]), expected["reconstruction"][..., 0])
    output = model(audio[:, : expected["reconstruction"].shape[1]])
    for field, reference_name in (
        ("loss",) * 2,
        ("reconstruction_loss", "recon_loss"),
        ("spectral_loss", "multispectral_loss"),
    ):
        assert_close(output[field], expected[reference_name])
    codebook = model.codebook.clone()
    model.train()(audio)
    assert (model.codebook - codebook).abs().max() < 0.2 * codebook.abs().max()  # fine-tuning preserves the codebook


@pytest.mark.parametrize("name", ["t2v", "v2t", "v2a", "a2v", "t2a", "a2t"])
def test_gpt(name, checkpoints):
    directory, inputs, expected = checkpoints.convert(f"gpt_{name}")
    pipe = MugenPipeline.from_pretrained(directory)
    source, target = pipe.generator.config.directions[0].split("->")
    ids = {}
    if "text" in expected:
        inputs["text"] = expected["text"].tolist()
        ids["text"] = encode_texts(pipe.text_tokenizer, inputs["text"])
        extra_ids = encode_texts(pipe.text_tokenizer, expected["extra_text"].tolist())
        assert extra_ids[2, -1] == pipe.text_tokenizer.eos_token_id  # the original code truncates it
        extra_ids[2, -1] = int(expected["extra_text_tokens"][2, -1])
        assert np.array_equal(extra_ids, expected["extra_text_tokens"])
        assert decode_texts(pipe.text_tokenizer, extra_ids) == expected["extra_text_decoded"].tolist()
    for modality in {source, target} - {"text"}:
        (media,) = pipe.create_processor(modality)(**{modality: inputs[modality]}).values()
        ids[modality] = getattr(pipe, f"{modality}_tokenizer").encode(media).flatten(1)
    assert np.array_equal(ids[source], expected["input_tokens"])
    assert np.array_equal(ids[target], expected["output_tokens"])

    output = pipe.generator(ids[source], ids[target])
    reference_names = {
        "logits": "output_logits",
        "source_logits": "input_logits",
        "source_loss": "input_loss",
        "loss": "loss",
    }
    for field, reference_name in reference_names.items():
        assert_close(output[field], expected[reference_name])
    for logits, expected_support in zip(output.logits[:, 0], expected["kept_k20_p90"]):
        sampled_ids = Sampling(top_k=20, top_p=0.9).sample_ids(logits.expand(2000, -1), torch.arange(2000) / 2000)
        assert sampled_ids.unique().tolist() == np.flatnonzero(expected_support).tolist()

    generated = pipe(**{source: inputs[source]}, top_k=1)
    assert np.array_equal(generated.tokens.reshape(2, -1), expected["greedy_tokens"])
    if target == "video":
        assert_pixels_close(generated.video, expected["greedy_video"])
    elif target == "audio":
        assert_close(generated.audio[:, :4096], expected["greedy_audio_head"][..., 0])
    else:
        assert generated.text == expected["greedy_text"].tolist()


@pytest.mark.parametrize("name", ["video_text", "video_audio", "audio_text", "video_audio_text"])
def test_retriever(name, checkpoints, tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "mugen", *(f"word{index}" for index in range(30_516))]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    directory, media, expected = checkpoints.convert(f"retriever_{name}", tokenizer_path=tmp_path / "vocab.txt")
    model, processor = AutoModel.from_pretrained(directory), AutoProcessor.from_pretrained(directory)
    modalities = name.split("_")
    inputs = dict(processor(video=media.get("video"), audio=media.get("audio")))
    if "text" in modalities:
        assert processor(text="Mugen [SEP]")["input_ids"].tolist() == [[2, 5, 1, 1, 1, 3]]
        inputs |= {key: expected[key] for key in ("input_ids", "attention_mask")}
    output = model(**inputs)
    for modality in modalities:
        assert_close(output[f"{modality}_embeds"], expected[f"{modality}_embeds"])
    if len(modalities) == 2:
        rows, columns = (output[f"{modality}_embeds"] for modality in reversed(modalities))
        assert_close(rows @ columns.T * model.scale(*modalities), expected["similarity"])
        assert_close(output.loss, expected["loss"])
        return
    assert output.loss.isfinite()
    for modality in modalities:
        assert_close(model.extract_features(modality, inputs), expected[f"{modality}_features"])
    for first, second in (("video", "audio"), ("video", "text"), ("audio", "text")):
        assert_close(model.scale(second, first).log(), expected[f"temperature_{first[0]}{second[0]}"])
    assert_close(model.encoders["audio"].preprocess(inputs["audio"])[:, :, ::4, ::16], expected["spectrogram_strided"])
    assert_close(
        model.encoders["video"].preprocess(inputs["videos"][:1])[:, :, ::5, ::7, ::7], expected["video_pixels_strided"]
    )
    assert_close(model.embed("video", processor(video=media["video_resized"])), expected["video_resized_embeds"], 1e-2)


def test_vggsound_backbone_converts_to_resnet_model(checkpoints):
    convert_checkpoint(checkpoints.write_checkpoint("fad_resnet18"), checkpoints.output_directory / "out")
    assert type(AutoModel.from_pretrained(checkpoints.output_directory / "out")).__name__ == "ResNetModel"


def test_gpt_conversion_requires_only_the_matching_bpe_file(checkpoints, tmp_path):
    shutil.move(checkpoints.write_checkpoint("gpt_t2v"), checkpoint_path := tmp_path / "alone.bin")
    shutil.rmtree(tmp_path / "download")
    assert "pass tokenizer-coinrun_1024.json with --tokenizer" in run_cli("convert", checkpoint_path, tmp_path / "out")
    bpe = (checkpoints.directory / "tokenizer.json").read_text()
    (tmp_path / "other.json").write_text(
        bpe.replace('"vocab":{', '"vocab":{"zzz":149,').replace('"vocab": {', '"vocab":{"zzz":149,')
    )
    assert "vocabulary of 150" in run_cli(
        "convert", checkpoint_path, tmp_path / "out", "--tokenizer", tmp_path / "other.json"
    )
    assert not (tmp_path / "out").exists()
    assert (
        run_cli("convert", checkpoint_path, tmp_path / "out", "--tokenizer", checkpoints.directory / "tokenizer.json")
        is None
    )
    assert (
        run_cli("generate", "--model", tmp_path / "out", "--text", "Mugen jumps", "--out", tmp_path / "a.mp4") is None
    )
    assert read_mp4(tmp_path / "a.mp4")[0].shape == (12, 32, 32, 3)


def test_ambiguous_vqvae_settings_are_read_from_recorded_path_or_option(checkpoints, tmp_path):
    path, vqvae = checkpoints.write_checkpoint("gpt_t2v"), checkpoints.write_checkpoint("video_vqvae_small")
    manifest = checkpoints.fill.load_manifest(checkpoints.directory / "gpt_t2v.json")
    manifest["hyper_parameters"]["resolution"] = 256  # which its layers contradict
    checkpoints.fill.write_checkpoint(manifest, path)
    convert_checkpoint(path, tmp_path / "from_recorded_path")
    shutil.move(vqvae, moved_path := tmp_path / "moved.ckpt")
    with pytest.raises(MugenStoryError, match="with --vqvae"):
        convert_checkpoint(path, tmp_path / "rejected")
    with pytest.raises(MugenStoryError, match="does not fit"):
        convert_checkpoint(
            path, tmp_path / "rejected", vqvae_paths=[checkpoints.write_checkpoint("video_vqvae_kernel4")]
        )
    convert_checkpoint(path, tmp_path / "from_option", vqvae_paths=[moved_path])
    for name in ("from_recorded_path", "from_option"):
        assert MugenPipeline.from_pretrained(tmp_path / name).video_tokenizer.config.downsample == [4, 8, 8]


class UnsafePayload:
    def __reduce__(self):
        return open, ("ran", "w")


def test_convert_rejects_oversized_file_and_out_of_range_settings(tmp_path):
    with (path := tmp_path / "a.ckpt").open("wb") as file:
        file.truncate(17 << 30)  # sparse
    assert "over the limit of 16,384 MB" in run_cli("convert", path, tmp_path / "out")
    weights = {"codebook.embeddings": torch.ones(8, 4), "encoder.convs.0.conv.weight": torch.ones(4, 3, 3, 3, 3)}
    settings = argparse.Namespace(resolution=2**30, sequence_length=32, downsample=[4, 32, 32])
    torch.save({"state_dict": weights, "hyper_parameters": {"args": settings}}, path)
    assert "size must be in [1, 4,096], got 1073741824" in run_cli("convert", path, tmp_path / "out")
    torch.save({"state_dict": weights, "hyper_parameters": None}, path)
    assert "does not fit" in run_cli("convert", path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"just text", "not a checkpoint"),
        ({"weights": torch.zeros(1)}, "none of MUGEN's"),
        ({"state_dict": UnsafePayload()}, "not safe to load"),
        (
            {"state_dict": {"codebook.embeddings": torch.zeros(1)}, "hyper_parameters": {"args": argparse.Namespace()}},
            "does not fit",
        ),
        ({"module.base.0.conv_s.weight": torch.zeros(1)}, "data.video_backbone"),
    ],
)
def test_convert_rejects_invalid_file_without_executing_code(content, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if isinstance(content, bytes):
        (tmp_path / "file.ckpt").write_bytes(content)
    else:
        torch.save(content, "file.ckpt")
    assert message in run_cli("convert", "file.ckpt", "out")
    assert [path.name for path in tmp_path.iterdir()] == ["file.ckpt"]
