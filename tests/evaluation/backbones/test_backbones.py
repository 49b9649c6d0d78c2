"""Tests of the backbones, on random weights and against outputs of the reference implementations."""

import dataclasses
import hashlib
import os
import runpy
import shutil
import sys
import threading
from functools import cache, partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import PureWindowsPath

import numpy as np
import pytest
import torch
from PIL import Image
from support import read_json
from support.backbones import write_weights
from torchvision import transforms
from torchvision.models.video.swin_transformer import ShiftedWindowAttention3d

from mugen_story import MugenStoryError
from mugen_story.evaluation.backbones import (
    BACKBONES,
    clip,
    dover,
    dover_networks,
    i3d,
    i3d_torchscript,
    load_backbone,
    vggsound,
    weights,
)

EXPECTED_METHODS = {
    "i3d": {"video"},
    "i3d_torchscript": {"video"},
    "vggsound": {"audio"},
    "inception": {"frames"},
    "clip": {"frames", "texts"},
    "xclip": {"video", "texts"},
    "dover": {"quality"},
    "retriever": {"frames", "video", "audio", "texts"},
}


def create_random_frames(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*shape, 3), dtype=np.uint8)


def create_random_audio(length, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, length).astype(np.float32)


@pytest.fixture(scope="module")
def get_weights(tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    yield cache(partial(write_weights, directory=directory))
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def get_backbone(get_weights):
    return cache(lambda name: load_backbone(name, get_weights(name)))


@pytest.fixture
def load_mugen_fixture(reference, tmp_path):
    """A function that returns a fixture's weights path, its inputs and the reference implementation's outputs."""
    directory = reference.parent / "checkpoints"
    fixture_module = runpy.run_path(directory / "fill.py")

    def load_fixture(name):
        inputs = {
            key: fixture_module["make_input"](spec).numpy()
            for key, spec in read_json(directory / f"{name}.json")["inputs"].items()
        }
        return (
            fixture_module["write_tree"](directory / f"{name}.json", tmp_path),
            inputs,
            np.load(directory / f"{name}.npz"),
        )

    return load_fixture


def test_i3d_equals_mugen(load_mugen_fixture):
    path, inputs, expected = load_mugen_fixture("fvd_i3d")
    model, video = load_backbone("i3d", path), inputs["video"][0]
    assert i3d.preprocess_video(video)[0, :, ::5, ::7, ::7].numpy() == pytest.approx(
        expected["pixels_strided"][0], abs=1e-4
    )
    assert model.video(video, 10) == pytest.approx(expected["logits"][0], abs=1e-4)
    with torch.no_grad():  # the fixture's 11 frames are not resampled to 32
        short = model.network(i3d.preprocess_video(inputs["video_short"][0]).to(model.device))
    assert short.cpu().numpy() == pytest.approx(expected["logits_short"], abs=1e-4)


def test_vggsound_equals_mugen(load_mugen_fixture):
    path, inputs, expected = load_mugen_fixture("fad_resnet18")
    model = load_backbone("vggsound", path)
    for waveform, spectrogram, logits in zip(
        inputs["audio"].mean(2), expected["spectrogram_strided"], expected["logits"]
    ):
        assert vggsound.compute_spectrogram(waveform)[0, :, ::4, ::16].numpy() == pytest.approx(spectrogram, abs=1e-4)
        assert model.audio(waveform) == pytest.approx(logits, abs=1e-4)


def test_storybench_i3d_selects_the_official_frame_indices(reference):
    golden = read_json(reference.parent / "storybench/goldens/metric_arithmetic.json")["frame_indices"]["i3d"]
    assert {length: i3d_torchscript.select_frame_indices(int(length)).tolist() for length in golden} == golden


@pytest.mark.parametrize("name", BACKBONES)
def test_backbone_accepts_minimal_input_and_distinguishes_inputs(name, get_backbone):
    model = get_backbone(name)
    assert not model.is_official
    inputs = {
        "frames": [(create_random_frames(1, 9, 14),), (create_random_frames(2, 40, 30, seed=1)[::-1, :, ::-1],)],
        "video": [(create_random_frames(1, 9, 14), 8), (create_random_frames(2, 40, 30, seed=1)[::-1, :, ::-1], 8)],
        "quality": [(create_random_frames(1, 9, 14),), (create_random_frames(2, 240, 300, seed=1)[::-1, :, ::-1],)],
        "audio": [(create_random_audio(1),), (create_random_audio(9000)[::-1],)],
        "texts": [([""],), (["a frog", "é|\n"],)],
    }
    assert {method for method in inputs if hasattr(model, method)} == EXPECTED_METHODS[name]
    for method in EXPECTED_METHODS[name]:
        first, second = (getattr(model, method)(*arguments) for arguments in inputs[method])
        assert first.dtype == np.float32 and np.isfinite(first).all() and np.isfinite(second).all()
        if method in ("frames", "texts"):
            (first,), (second, _) = first, second
        assert first.ndim == 1 and first.shape == second.shape and not np.allclose(first, second)


@pytest.mark.parametrize("name", ["inception", "clip"])
def test_frame_features_are_independent_of_other_frames(name, get_backbone):
    video = create_random_frames(5, 24, 32)
    video[1:4] //= 4
    all_features = get_backbone(name).frames(video)
    assert all_features[[0, 4]] == pytest.approx(get_backbone(name).frames(video[[0, 4]]), abs=1e-4)


@pytest.mark.parametrize("name", ["clip", "xclip", "retriever"])
def test_truncated_text_keeps_end_token_and_does_not_affect_batch(name, get_backbone):
    model, input_ids = get_backbone(name), []
    embedding = next(module for module in model.network.modules() if getattr(module, "num_embeddings", 0) >= 300)
    with embedding.register_forward_pre_hook(lambda _, inputs: input_ids.append(inputs[0][0].tolist())):
        features = model.texts(["a frog", "mugen jumps " * 200])
    assert len(input_ids[0]) < len(input_ids[1]) <= 77 and input_ids[0][-1] == input_ids[1][-1] != input_ids[1][-2]
    assert np.array_equal(features[:1], model.texts(["a frog"]))


@pytest.mark.parametrize("shape", [(96, 160), (161, 90), (36, 40), (32, 35)])
def test_clip_crop_matches_open_clip(shape):
    frame, bicubic = create_random_frames(*shape), transforms.InterpolationMode.BICUBIC
    expected = transforms.CenterCrop(32)(transforms.Resize(32, bicubic)(Image.fromarray(frame)))
    assert np.array_equal(clip.resize_and_center_crop(frame, 32, Image.Resampling.BICUBIC), expected)


def test_storybench_i3d_memory_limits_do_not_change_features(get_backbone, monkeypatch):
    model, video = get_backbone("i3d_torchscript"), create_random_frames(28, 30, 50)
    expected = model.video(video, 8)
    monkeypatch.setattr(i3d_torchscript, "_MAX_GROUPS", 2)  # the stub processes each group of 9 frames independently
    monkeypatch.setattr(i3d_torchscript, "_MAX_CLIP_ELEMENTS", 100)
    assert model.video(video, 8) == pytest.approx(expected, abs=1e-5)


def test_dover_sampling_is_deterministic(get_backbone):
    video = create_random_frames(3, 300, 400)
    assert np.array_equal(get_backbone("dover").quality(video), get_backbone("dover").quality(video))


def test_dover_samples_every_frame_of_a_short_video():
    video = np.arange(5, dtype=np.uint8).reshape(5, 1, 1, 1) * np.ones((8, 8, 3), np.uint8)
    assert dover.sample_aesthetic_view(video, np.random.default_rng(0)).unique().tolist() == [0, 1, 2, 3, 4]


def test_dover_mosaic_has_an_unscaled_fragment_from_each_cell():
    coordinates = np.moveaxis(np.indices((4, 245, 252), np.uint8), 0, 3)  # each pixel holds its frame, row and column
    view = dover.sample_technical_view(coordinates, np.random.default_rng(0)).numpy().astype(int)
    assert view[:, :3, 0, 0, 0].tolist() == [[0, 2, 0], [1, 3, 1], [2, 0, 2]]
    fragments = view[0, 0, :, :, 1:].reshape(7, 32, 7, 32, 2).swapaxes(1, 2)
    corners, grid = fragments[:, :, :1, :1], np.moveaxis(np.indices((32, 32)), 0, 2)
    assert (fragments - corners == grid).all()
    offsets = corners[:, :, 0, 0] - grid[:7, :7] * (35, 36)
    assert offsets.min() == 0 and offsets.max((0, 1)).tolist() == [2, 3]


@torch.no_grad()
def test_dover_attention_matches_torchvision_except_for_fragment_bias():
    torch.manual_seed(0)
    shape = 8, [8, 7, 7], [4, 3, 3], 2
    attention, reference = dover_networks._FragmentAttention(*shape, last_width=64), ShiftedWindowAttention3d(*shape)
    attention.fragment_position_bias_table.copy_(attention.relative_position_bias_table.normal_())
    reference.load_state_dict(attention.state_dict(), strict=False)
    x = torch.randn(2, 16, 14, 14, 8)
    assert torch.allclose(attention(x), reference(x), atol=1e-5)
    # With a high bias within fragments, which are 2 by 2 tokens here, a token attends only to its fragment.
    attention.relative_position_bias_table.zero_(), attention.fragment_position_bias_table.fill_(40)
    perturbed = x.clone()
    perturbed[:, :, 4, 6] += 1
    is_affected = (attention(perturbed) - attention(x)).abs().amax((0, 1, 4)) > 1e-5
    assert is_affected.nonzero().tolist() == [[4, 6], [4, 7], [5, 6], [5, 7]]


def test_retriever_averages_windows_of_a_long_video_at_any_fps(get_backbone):
    model, video = get_backbone("retriever"), create_random_frames(32, 32, 32)
    video[16:] //= 8
    window_sum = model.video(video[:16], 5) + model.video(video[16:], 5)
    assert model.video(video, 5) == pytest.approx(window_sum / np.linalg.norm(window_sum), abs=1e-6)
    assert np.array_equal(model.video(video.repeat(6, 0), 30), model.video(video, 5))
    assert np.array_equal(model.video(video[:2], 5), model.video(video[[0, *[1] * 15]], 5))
    assert model.get_logit_scale("text", "video") == pytest.approx(np.exp(0.07))


@pytest.mark.parametrize("name", ["retriever", "vggsound"])
def test_long_audio_is_averaged_over_all_windows(name, get_backbone):
    model, first, second = get_backbone(name), create_random_audio(70_560), np.sin(np.arange(70_560, dtype=np.float32))
    actual, window_sum = model.audio(np.concatenate([first, second])), model.audio(first) + model.audio(second)
    assert actual / np.linalg.norm(actual) == pytest.approx(window_sum / np.linalg.norm(window_sum), abs=1e-5)


@pytest.mark.parametrize("name", ["i3d", "clip", "retriever"])
def test_digest_depends_on_weights_and_not_on_path(name, get_backbone, get_weights, tmp_path):
    assert load_backbone(name, write_weights(name, tmp_path)).digest == get_backbone(name).digest
    assert load_backbone(name, get_weights(name, seed=1)).digest != get_backbone(name).digest


@pytest.mark.parametrize(
    ("name", "method", "arguments", "message"),
    [
        ("clip", "frames", (create_random_frames(2, 8, 8) / 255,), "range is unclear"),
        ("i3d", "video", (create_random_frames(0, 8, 8), 8), "at least one frame"),
        ("dover", "quality", (create_random_frames(8, 8),), r"\(T, H, W, 3\)"),
        ("retriever", "video", (create_random_frames(2, 8, 8), 0), "fps is 0"),
        ("retriever", "audio", (np.zeros((99, 2)),), "mono"),
        ("vggsound", "audio", (np.full(9, np.nan),), "finite"),
        ("clip", "texts", ("a frog",), "texts must be a list"),
        ("i3d", "texts", (["a frog"],), "only: video"),
    ],
)
def test_invalid_input_raises_descriptive_error(name, method, arguments, message, get_backbone):
    with pytest.raises(MugenStoryError, match=message):
        getattr(get_backbone(name), method)(*arguments)


@pytest.mark.parametrize("name", BACKBONES)
def test_truncated_mismatched_or_missing_weights_raise_with_path(name, get_weights, tmp_path):
    source, truncated = get_weights(name), tmp_path / "truncated.bin"
    file = (
        shutil.copytree(source, truncated) / "model.safetensors" if source.is_dir() else shutil.copy(source, truncated)
    )
    os.truncate(file, file.stat().st_size // 2)
    mismatched = get_weights(
        ("xclip" if name == "clip" else "clip") if source.is_dir() else "dover" if name == "i3d" else "i3d"
    )
    for path in (truncated, mismatched, tmp_path / "missing"):
        with pytest.raises(MugenStoryError, match=path.name):
            load_backbone(name, path)


def test_clip_without_tokenizer_raises(get_weights, tmp_path):
    shutil.copytree(get_weights("clip"), tmp_path / "clip", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(MugenStoryError, match="tokenizer"):
        load_backbone("clip", tmp_path / "clip")


@pytest.mark.parametrize("name", ["i3d", "vggsound", "inception", "dover", "clip"])
def test_pickled_code_is_not_executed(name, get_weights, tmp_path):
    class SideEffectOnUnpickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    directory = shutil.copytree(get_weights("clip"), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": SideEffectOnUnpickle()}, directory / "pytorch_model.bin")
    with pytest.raises(MugenStoryError):
        load_backbone(name, directory if name == "clip" else directory / "pytorch_model.bin")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("i3d", "checkpoints.zip"),
        ("dover", "HF_HUB_OFFLINE"),
        ("clip", "pass a local model directory"),
        ("internvideo", "Unknown"),
    ],
)
def test_unavailable_weights_raise_with_instructions(name, message):
    with pytest.raises(MugenStoryError, match=message):
        load_backbone(name)


def test_missing_torchvision_raises_with_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "mugen_story.evaluation.backbones.inception", raising=False)
    monkeypatch.setitem(sys.modules, "torchvision.models.inception", None)
    with pytest.raises(MugenStoryError, match="pip install torchvision"):
        load_backbone("inception")


def test_pinned_file_is_downloaded_once_and_loaded_only_with_valid_checksum(get_weights, tmp_path, monkeypatch):
    original, served, cache_directory = get_weights("i3d_torchscript"), tmp_path / "served.pt", tmp_path / "cache"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/served.pt"
        pin = dataclasses.replace(
            i3d_torchscript.PIN, url=url, sha256=hashlib.sha256(original.read_bytes()).hexdigest()
        )
        monkeypatch.setattr(i3d_torchscript, "PIN", pin)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(weights, "cached_assets_path", lambda *_: cache_directory)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(MugenStoryError, match="could not be downloaded"):
            load_backbone("i3d_torchscript")
        shutil.copy(get_weights("i3d_torchscript", seed=1), served)
        with pytest.raises(MugenStoryError, match="checksum is wrong"):
            load_backbone("i3d_torchscript")
        assert not list(cache_directory.glob("*"))
        shutil.copy(original, served)
        downloaded = load_backbone("i3d_torchscript")
        (cache_directory / pin.file_name).write_bytes(b"")
        assert load_backbone("i3d_torchscript").digest == downloaded.digest
        server.shutdown()
    for backbone in (downloaded, load_backbone("i3d_torchscript"), load_backbone("i3d_torchscript", original)):
        assert backbone.is_official and backbone.digest == downloaded.digest
    shutil.copy(get_weights("i3d_torchscript", seed=1), cache_directory / pin.file_name)
    with pytest.raises(MugenStoryError, match=r"modified or truncated\. Its replacement could not be downloaded"):
        load_backbone("i3d_torchscript")
    assert (cache_directory / pin.file_name).read_bytes() == get_weights("i3d_torchscript", seed=1).read_bytes()


@pytest.mark.parametrize("backbone_class", [clip.CLIP, clip.XCLIP])
def test_default_hub_id_keeps_forward_slash_with_windows_paths(backbone_class, monkeypatch):
    class WindowsPathStub(PureWindowsPath):
        def expanduser(self):
            return self

        def exists(self):
            return False

        is_file = exists

    monkeypatch.setattr(clip, "Path", WindowsPathStub)
    with pytest.raises(MugenStoryError, match=f"The config of {backbone_class.hub_id} could not be read"):
        backbone_class()
