"""The diffusers and peft conventions of both pipelines."""

import copy
import shutil

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from huggingface_hub import constants, hf_api
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from support import run_cli
from support.hub import Repository, run_mock_hub
from transformers import AutoModel, AutoProcessor, AutoTokenizer

from mugen_story import MugenStoryError
from mugen_story.models.pipelines.auto_pipeline import get_pipeline_class
from mugen_story.models.tokenization_text import encode_texts

PROMPT = "Mugen climbs a ladder"


@pytest.fixture(params=["gpt", "maskgit"])
def directory(request, quickstart, story_models):
    return quickstart / "generator" if request.param == "gpt" else story_models["compact"]


@pytest.fixture
def pipe(directory):
    return load_pipeline(directory)


def load_pipeline(directory, **options):
    return get_pipeline_class(directory).from_pretrained(directory, **options)


def create_rng(seed=0):
    return torch.Generator().manual_seed(seed)


def generate_video(pipe, **options):
    return pipe(prompt=PROMPT, precision="float32", progress=False, **{"generator": create_rng()} | options).video


def create_peft_model(pipe):
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    return get_peft_model(copy.deepcopy(pipe.generator), config)


def test_diffusion_pipeline_loads_the_same_pipeline_and_saves_no_local_path(pipe, directory, tmp_path):
    loaded = DiffusionPipeline.from_pretrained(directory, trust_remote_code=True)
    assert type(loaded) is type(pipe)
    assert np.array_equal(generate_video(loaded), generate_video(pipe))
    loaded.save_pretrained(tmp_path)
    assert str(directory) not in (tmp_path / "model_index.json").read_text()
    reloaded = DiffusionPipeline.from_pretrained(tmp_path, trust_remote_code=True, dtype=torch.bfloat16)
    assert reloaded.generator.dtype == reloaded.video_tokenizer.dtype == torch.bfloat16


def test_diffusion_pipeline_downloads_from_the_hub(pipe, tmp_path, monkeypatch):
    pipe.save_pretrained(source := tmp_path / "source")
    with run_mock_hub() as hub:
        monkeypatch.setattr(hf_api.api, "endpoint", constants.ENDPOINT)  # the client that diffusers uses
        repository = hub.repos["model", "me/pipeline"] = Repository(private=False)
        for path in source.rglob("*.*"):
            repository.files[path.relative_to(source).as_posix()] = path.read_bytes()
        loaded = DiffusionPipeline.from_pretrained("me/pipeline", trust_remote_code=True, cache_dir=tmp_path / "cache")
    assert np.array_equal(generate_video(loaded), generate_video(pipe))


def test_auto_classes_load_the_tokenizer_and_the_processor(pipe, directory):
    tokenizer = AutoTokenizer.from_pretrained(directory, subfolder="text_tokenizer")
    ids = tokenizer([PROMPT], padding="max_length", return_tensors="pt").input_ids
    assert torch.equal(ids, encode_texts(pipe.text_tokenizer, [PROMPT]))
    processor = AutoProcessor.from_pretrained(directory, subfolder="video_tokenizer")
    videos = processor(videos=[np.zeros((3, 20, 20, 3), np.uint8)], return_tensors="pt").videos
    assert pipe.video_tokenizer.encode(videos).shape[1:] == pipe.video_tokenizer.grid


def test_generator_determines_the_output_and_advances(pipe):
    rng = create_rng()
    first, second = generate_video(pipe, generator=rng), generate_video(pipe, generator=rng)
    assert not np.array_equal(first, second)
    assert np.array_equal(generate_video(pipe, generator=[create_rng()]), first)
    assert np.array_equal(
        generate_video(pipe, generator=None, seed=1), pipe(PROMPT, seed=1, precision="float32", progress=False).video
    )
    with pytest.raises(MugenStoryError, match="seed and generator are mutually exclusive"):
        generate_video(pipe, seed=0)
    for invalid_generator in (0, [rng, rng]):
        with pytest.raises(MugenStoryError, match=r"must be a torch\.Generator, or a list of 1"):
            generate_video(pipe, generator=invalid_generator)
    with pytest.raises(MugenStoryError, match="and prompt are names of the same argument"):
        pipe(PROMPT, prompt=PROMPT)


def test_torch_dtype_is_applied_and_must_agree_with_dtype(directory):
    for options in ({}, {"dtype": None}, {"dtype": "bfloat16"}):
        assert load_pipeline(directory, torch_dtype=torch.bfloat16, **options).generator.dtype == torch.bfloat16
    with pytest.raises(MugenStoryError, match="conflicts with its alias torch_dtype"):
        load_pipeline(directory, dtype=torch.float32, torch_dtype=torch.bfloat16)


def test_saved_generator_has_the_sampling_defaults_of_its_pipeline(directory, tmp_path):
    load_pipeline(directory, top_k=7, guidance_scale=4.0).save_pretrained(tmp_path)
    config = AutoModel.from_pretrained(tmp_path / "generator").generation_config
    assert (config.top_k, config.guidance_scale) == (7, 4.0)


def test_lora_run_and_its_checkpoint_load_as_pipelines_and_as_adapters(quickstart, tmp_path):
    base = quickstart / "generator"
    arguments = ("--data", quickstart / "tokens", "--from-pretrained", base, "--output-dir", tmp_path)
    flags = ("--lora", "--max_steps=2", "--save_steps=1", "--warmup_steps=0", "--eval_strategy=no")
    assert run_cli("train", "generator-tiny", *arguments, *flags) is None
    for directory in (tmp_path, tmp_path / "checkpoint-1"):
        pipe = load_pipeline(base)
        base_fingerprint = pipe.generator.compute_fingerprint()
        pipe.load_lora_weights(directory)
        expected = DiffusionPipeline.from_pretrained(directory, trust_remote_code=True)
        torch.testing.assert_close(pipe.generator.state_dict(), expected.generator.state_dict())
        assert pipe.generator.compute_fingerprint() != base_fingerprint


def test_checkpoint_with_only_a_generator_uses_the_tokenizers_of_its_parent(pipe, tmp_path):
    pipe.save_pretrained(tmp_path)
    generator = create_peft_model(pipe).merge_and_unload()
    generator.save_pretrained(tmp_path / "checkpoint-3")
    actual = load_pipeline(tmp_path / "checkpoint-3").generator.compute_fingerprint()
    assert actual == generator.compute_fingerprint() != pipe.generator.compute_fingerprint()


def test_lora_weights_are_merged_once_and_pass_on_their_origins(pipe, directory, tmp_path):
    base_video, peft_model = generate_video(pipe), create_peft_model(pipe)
    peft_model.save_pretrained(tmp_path / "adapter")
    with pytest.raises(MugenStoryError, match="adapter that is not merged"):
        load_pipeline(directory, generator=peft_model).save_pretrained(tmp_path)
    expected = load_pipeline(directory, generator=peft_model.merge_and_unload())
    expected.generator.config.origins = ["release"]
    expected.save_pretrained(tmp_path)

    pipe.load_lora_weights(tmp_path)
    assert np.array_equal(generate_video(pipe), generate_video(expected))
    assert not np.array_equal(generate_video(pipe), base_video)
    assert "release" in pipe.generator.config.origins
    for path in (tmp_path, tmp_path / "adapter"):
        with pytest.raises(MugenStoryError, match="already merged"):
            pipe.load_lora_weights(path)


@pytest.mark.filterwarnings("ignore:.*adapter keys")
def test_invalid_adapter_leaves_the_generator_unchanged(pipe, tmp_path):
    fingerprint, weights_path = pipe.generator.compute_fingerprint(), tmp_path / "adapter_model.safetensors"
    create_peft_model(pipe).save_pretrained(tmp_path)
    weights = load_file(weights_path)
    name = min(weights)
    for invalid_weights in (
        {key: value for key, value in weights.items() if key != name},
        weights | {name: torch.zeros(3, 3)},
        weights | {f"other.{name}": weights[name].clone()},
    ):
        weights_path.unlink()  # `weights` may be memory-mapped
        save_file(invalid_weights, weights_path)
        with pytest.raises(MugenStoryError, match="cannot be loaded into this"):
            pipe.load_lora_weights(tmp_path)
    shutil.move(weights_path, tmp_path / "adapter_model.bin")
    with pytest.raises(MugenStoryError, match="is not an adapter"):
        pipe.load_lora_weights(tmp_path)
    assert pipe.generator.compute_fingerprint() == fingerprint
