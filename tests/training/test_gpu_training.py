"""The `gpu` recipes at a tiny size: online encoding, event plans, compilation, weight averaging and throughput."""

from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models import CompactVideoTokenizer, CompactVideoTokenizerConfig, VideoVQVAE, VideoVQVAEConfig
from mugen_story.models.pipelines.auto_pipeline import get_pipeline_class
from mugen_story.training import throughput, trainer
from mugen_story.training.compilation import compile_for_training, should_compile
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train
from mugen_story.training.tasks.registry import TASKS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
GPU_RECIPES = ("video-tokenizer-gpu", "generator-gpu", "story-gpu")
SHORT_RUN_FLAGS = [
    "--max_steps=4",
    "--logging_steps=2",
    "--eval_steps=4",
    "--per_device_train_batch_size=2",
    "--warmup_steps=0",
]


@pytest.fixture
def load_tiny(dataset, stories, quickstart):
    def load_recipe_and_data(name, *overrides):
        size_overrides = [
            "model.width=32",
            "model.layers=2",
            "model.heads=2",
            f"data.tokenizer={quickstart / 'tokenizer'}",
        ]
        if name == "video-tokenizer-gpu":
            size_overrides = ["model.width=16", "model.size=32", "model.decoder_blocks=1", "data.cached_frames=40"]
        return load_recipe(
            name, ["evaluation_rows=2", *size_overrides, *overrides]
        ), stories if "story" in name else dataset

    return load_recipe_and_data


def create_task_and_batch(recipe, data):
    torch.manual_seed(0)
    task = TASKS[recipe.task](recipe, ShardFolder.open(data))
    rows = task.load_dataset("train")
    return task, task.collate([rows[index] for index in (0, 7, 30)])


def test_sampled_examples_are_varied_deterministic_and_balanced(load_tiny):
    task, _ = create_task_and_batch(*load_tiny("generator-gpu"))
    examples = task.load_dataset("train")
    variants = [examples[index] for index in range(0, len(examples), len(examples.clip_indices))]
    assert (
        len({variant["prompt"] for variant in variants}) > 1
        and len({variant["video"].tobytes() for variant in variants}) > 1
    )
    assert examples[0]["prompt"] == variants[0]["prompt"] and {variant["texts"][0] for variant in variants} == {
        examples.clips[0].auto_text
    }
    copies, has_ladder = (
        np.bincount(examples.clip_indices),
        np.array(["ladder" in clip.auto_text for clip in examples.clips]),
    )
    assert copies.min() == 2 and copies[has_ladder].min() >= 3


def test_sampled_windows_hide_objects_only_in_first_context_of_sentence(load_tiny):
    task, _ = create_task_and_batch(*load_tiny("story-gpu"))
    renderer, changed_count = Renderer(32), 0
    for window in (window for index in range(60) for window in task.load_dataset("train")[index]):
        is_changed = (window.video != renderer.render_frames(*window.state)).any((1, 2, 3))
        assert not is_changed[5:].any() and window.timing[0] % 6 == 0 and window.timing[1] > 0
        assert not is_changed.any() or (window.is_context_edited and window.timing[0] == 0)
        changed_count += is_changed.any()
    assert changed_count > 3


@pytest.mark.parametrize("name", GPU_RECIPES)
def test_gpu_recipes_train_log_throughput_and_sample(name, load_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(throughput, "get_peak_flops", lambda device: 1e15)
    run = train(*load_tiny(name), tmp_path, SHORT_RUN_FLAGS)
    log = run["history"][1]
    assert np.isfinite(run["evaluation"]["eval_loss"]) and log["tokens_per_second"] > 0 and 0 < log["mfu"] < 0.01
    if name == "generator-gpu":
        clip = ms.MugenPipeline.from_pretrained(tmp_path)(text="Mugen jumps", seed=0)
        assert (clip.video.shape, clip.audio.shape) == ((1, 4, 32, 32, 3), (1, 70_560))
    elif name == "story-gpu":
        assert ms.StoryPipeline.from_pretrained(tmp_path)(["Mugen jumps"], [8], seed=0).video.shape == (8, 32, 32, 3)


@pytest.mark.parametrize("name", GPU_RECIPES)
def test_compiled_methods_have_no_graph_breaks_and_equal_gradients(name, load_tiny, monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    task, batch = create_task_and_batch(*load_tiny(name))
    gradients = []
    for _ in ("eager", "compiled"):
        torch.manual_seed(0)
        task.model.train().zero_grad()
        task.compute_losses(task.model, batch)["loss"].backward()
        gradients.append([weight.grad for weight in task.model.get_hidden_matrices()])
        compile_for_training(task.model)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


@needs_gpu
@pytest.mark.parametrize("name", GPU_RECIPES)
def test_a_cuda_step_does_not_synchronize_the_host(name, load_tiny, tmp_path, monkeypatch):
    class SynchronizationCheck(trainer.CompileCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            torch.cuda.set_sync_debug_mode("error" if state.global_step >= 2 else "default")

        def on_step_end(self, args, state, control, **kwargs):
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(trainer, "CompileCallback", SynchronizationCheck)
    one_direction = ["model.directions=[text->video]", "data.direction_weights={}"] * (name == "generator-gpu")
    try:
        run = train(
            *load_tiny(name, *one_direction),
            tmp_path,
            [*SHORT_RUN_FLAGS, "--ema_decay=0.9", "--dataloader_num_workers=1"],
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(run["evaluation"]["eval_loss"])


def test_temporal_downsampling_gives_one_plan_per_step(dataset, tmp_path):
    VideoVQVAE(VideoVQVAEConfig(**load_recipe("video-vqvae-tiny").model)).save_pretrained(tmp_path)
    task, batch = create_task_and_batch(load_recipe("generator-tiny", [f"data.tokenizer={tmp_path}"]), dataset)
    assert (batch["video"].shape[1], batch["plan"].shape[1]) == (4, 2)
    assert task.compute_losses(task.model, batch)["plan_loss"] > 0


def test_only_long_cuda_runs_compile():
    cuda, cpu = torch.device("cuda"), torch.device("cpu")
    assert not any(should_compile(*run) for run in ((cpu, 10**6, None), (cuda, 100, None), (cuda, 10**6, 0.5)))


def test_weight_average_is_saved_and_resumed(dataset, tmp_path):
    recipe = load_recipe("video-tokenizer-tiny")
    flags = ["--max_steps=4", "--save_steps=1", "--save_total_limit=4", "--eval_steps=4", "--ema_decay=0.2"]
    train(recipe, dataset, tmp_path / "uninterrupted", flags)
    expected = load_file(tmp_path / "uninterrupted/checkpoint-1/ema.safetensors")
    for step, decay in ((2, 2 / 11), (3, 0.2), (4, 0.2)):
        weights = load_file(tmp_path / f"uninterrupted/checkpoint-{step}/model.safetensors")
        expected = {name: decay * average + (1 - decay) * weights[name] for name, average in expected.items()}
    saved = load_file(tmp_path / "uninterrupted/model.safetensors")
    torch.testing.assert_close(saved, expected)
    assert not torch.equal(saved["to_pixels.weight"], weights["to_pixels.weight"])
    resume_flags = ["--eval_strategy=no", f"--resume_from_checkpoint={tmp_path / 'uninterrupted/checkpoint-2'}"]
    train(recipe, dataset, tmp_path / "resumed", flags + resume_flags)
    torch.testing.assert_close(load_file(tmp_path / "resumed/model.safetensors"), saved, rtol=0, atol=0)


def test_fine_tuning_removes_disabled_plan_and_directions(load_tiny, dataset, tmp_path):
    train(*load_tiny("generator-gpu"), tmp_path / "base", SHORT_RUN_FLAGS)
    overrides = [f"from_pretrained={tmp_path / 'base'}", "data.plan=false", "data.direction_weights={video->audio: 0}"]
    train(
        load_recipe("generator-tiny", overrides), dataset, tmp_path / "tuned", [*SHORT_RUN_FLAGS, "--learning_rate=0"]
    )
    pretrained, tuned = (ms.MugenPipeline.from_pretrained(tmp_path / name) for name in ("base", "tuned"))
    assert tuned.generator.get_embedding("video").plan == [] and tuned(text="Mugen jumps").audio is None
    tables = [pipe.generator.get_embedding("video").compute_tables() for pipe in (pretrained, tuned)]
    assert torch.equal(tables[0].head[:75], tables[1].head) and torch.equal(tables[0].tokens[-1], tables[1].tokens[-1])


@pytest.mark.parametrize("name", ["generator-gpu", "story-gpu"])
def test_generator_fine_tunes_with_replacement_tokenizer_of_same_shape(name, load_tiny, quickstart, tmp_path):
    recipe, data = load_tiny(name)
    train(recipe, data, tmp_path / "base", SHORT_RUN_FLAGS)
    tokenizer = CompactVideoTokenizer(CompactVideoTokenizerConfig.from_pretrained(quickstart / "tokenizer"))
    tokenizer.save_pretrained(tmp_path / "same_shape")
    CompactVideoTokenizer(CompactVideoTokenizerConfig(size=32, width=8)).save_pretrained(tmp_path / "other_shape")

    def run_fine_tuning(tokenizer_name, *overrides):
        overrides = [f"from_pretrained={tmp_path / 'base'}", f"data.tokenizer={tmp_path / tokenizer_name}", *overrides]
        train(*load_tiny(name, *overrides), tmp_path / "tuned", SHORT_RUN_FLAGS)

    with pytest.raises(MugenStoryError, match="another video tokenizer"):
        run_fine_tuning("same_shape")
    with pytest.raises(MugenStoryError, match="pretrained model's shape"):
        run_fine_tuning("other_shape", "data.replace_tokenizer=true")
    run_fine_tuning("same_shape", "data.replace_tokenizer=true")
    pipe = get_pipeline_class(tmp_path / "tuned").from_pretrained(tmp_path / "tuned")
    assert pipe.video_tokenizer.compute_fingerprint() == tokenizer.compute_fingerprint()


@pytest.mark.parametrize(
    ("name", "override", "data_name", "message"),
    [
        ("generator-tiny", "data.drawn_prompts=true", "tokens", "drawn_prompts requires clips"),
        ("generator-tiny", "data.direction_weights={text->video: 0}", "tokens", "Every weight"),
        ("generator-tiny", "data.direction_weights={text->vidoe: 2}", "tokens", "text->vidoe"),
        ("generator-tiny", "data.plan=long", "tokens", "true, false or events"),
        ("story-tiny", "data.drawn_prompts=true", "clips", "requires the output of `data stories`"),
        ("video-tokenizer-tiny", "training.ema_decay=1", "clips", r"ema_decay must be in \[0, 1\)"),
    ],
)
def test_invalid_settings_are_named_in_error(name, override, data_name, message, quickstart, tmp_path):
    with pytest.raises(MugenStoryError, match=message):
        train(load_recipe(name, [override]), quickstart / data_name, tmp_path / "out")
    assert not (tmp_path / "out").exists()
