"""Training of MaskGiT and C-ViViT on stories."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import read_json, run_cli
from support.stories import create_annotation, create_timestamps, read_frame_indices, write_indexed_video, write_json
from transformers import AutoModel, DistilBertConfig, ResNetConfig, T5Config

import mugen_story as ms
from mugen_story.hub_datasets.game.story_segmentation import segment_story
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.hub_datasets.stories.windows import StoryWindows
from mugen_story.models import CViViT, CViViTConfig, MaskGiT, MaskGiTConfig, VideoVQVAE, VideoVQVAEConfig
from mugen_story.models.loading import load_model
from mugen_story.models.maskgit.plan_conditioning import compute_camera_offsets, create_drafts
from mugen_story.models.maskgit.story_maskgit_backend import describe_window
from mugen_story.models.schedulers.scheduling_maskgit import MaskScheduler
from mugen_story.models.tokenization_text import describe_text_tokens, train_text_tokenizer
from mugen_story.training.data.plan_labels import WINDOW_PLAN_SIZES, create_window_plan
from mugen_story.training.recipe import load_recipe
from mugen_story.training.tasks.maskgit import MaskGiTTask

SHORT_RUN_FLAGS = "--max_steps=2", "--eval_steps=2", "--save_steps=2", "--set=evaluation_rows=2"


def load_story_windows(path, split, size, **options):
    return StoryWindows(ShardFolder.open(path), split, size=size, fps=8, context_frames=5, new_frames=6, **options)


def assert_training_succeeds(recipe, data, output_directory, *flags):
    assert run_cli("train", recipe, "--data", data, "--output-dir", output_directory, *flags) is None


@pytest.fixture(scope="module")
def real_stories(tmp_path_factory):
    """Two datasets of one video, whose frames encode their indices."""
    directory = tmp_path_factory.mktemp("real")
    write_indexed_video(directory / "videos/v.mp4", create_timestamps(8, 6))
    for name in ("oops-train", "oops-valid", "uvo-train"):
        stories = [
            create_annotation("a", "v", [(0.25, 2), (2.5, 3), (3, 4)]),
            create_annotation("b", "absent", [(0, 9)]),
        ]
        write_json(directory / f"raw/{name}.json", stories)
    return import_storybench([directory / "raw"], directory / "data", directory / "videos").location


def test_window_text_describes_new_frames(real_stories):
    windows = load_story_windows(real_stories, "train", (96, 160), datasets=["oops"])
    actual = [(read_frame_indices(window.video), window.text, window.described_frames) for window in windows]
    expected = []
    for sentence_index, first_frames, described_frames in ((0, range(2, 11), 6), (1, [20], 4), (2, range(24, 27), 6)):
        for first_frame in first_frames:
            frame_indices = [max(index, 0) for index in range(first_frame - 5, first_frame + 6)]
            expected.append((frame_indices, f"Action {sentence_index} happens.", described_frames))
    assert actual == expected
    unsplit = load_story_windows(real_stories, "train", (96, 160), unsplit=True)
    assert (len(unsplit), unsplit[0].text) == (2 * 25, "Action 0 happens. Action 1 happens. Action 2 happens.")


def test_engine_window_frames_match_sentence_frames(stories):
    windows = load_story_windows(stories, "validation", (32, 32))
    row, index = ms.load_storybench(stories, task="story_gen", size=32, modalities=("video", "episode"))[0], 0
    for sentence, start, count in zip(segment_story(row["episode"]), row["start_frames"], row["frames_per_text"]):
        for first in range(start, start + max(count - 5, 1)):
            window, index = windows[index], index + 1
            assert (window.text, window.described_frames) == (sentence.text, min(count, 6))
            assert np.array_equal(window.video[5:][:count], row["target"][first : first + min(count, 6)])


@pytest.mark.parametrize(
    ("objective", "context_is_masked"), [("gen", {True}), ("cont", {False}), ("mix", {True, False})]
)
def test_objective_determines_context_masking(objective, context_is_masked, stories, story_models):
    overrides = [f"data.tokenizer={story_models['tokenizer']}", f"data.objective={objective}"]
    task = MaskGiTTask(load_recipe("story-tiny", overrides), ShardFolder.open(stories))
    calls = []
    rows = [task.load_dataset("train")[index] for index in range(0, 400, 4)]
    torch.manual_seed(0)
    task.compute_losses(lambda **inputs: calls.append(inputs) or {}, task.collate(rows))
    (inputs,) = calls
    masked, labels = inputs["masked"], inputs["labels"]
    is_mostly_masked = masked[:, 3:].float().mean((1, 2, 3)) > 0.6
    assert set(masked[is_mostly_masked, :3].flatten(1).any(1).tolist()) == context_is_masked
    assert (labels[:, 5] == -100).flatten(1).all(1).tolist() == [row.described_frames <= 4 for row in rows]


def test_draft_is_last_frame_shifted_by_camera_offsets(stories, story_models):
    class IdentityTokenizer:
        is_framewise, encode, decode = True, torch.as_tensor, torch.as_tensor

    windows = load_story_windows(stories, "validation", (128, 128))
    rows = [windows[index] for index in range(0, len(windows), 5)]
    videos = torch.tensor(np.stack([row.video for row in rows]))
    plans = torch.tensor(np.stack([create_window_plan(*row.state, 128) for row in rows])).long()
    camera_offsets = compute_camera_offsets(plans[:, 5:], WINDOW_PLAN_SIZES)

    def compute_draft_error(offsets):
        difference = create_drafts(IdentityTokenizer, videos[:, :5], offsets).int() - videos[:, 5:]
        return difference[..., 48:80, :].abs().float().mean()

    # The error remains above 0, because Mugen and the backdrop do not move with the level.
    assert compute_draft_error(camera_offsets) < 0.75 * compute_draft_error(0 * camera_offsets)
    assert ms.StoryPipeline.from_pretrained(story_models["compact"]).generator.config.drafts


@pytest.mark.parametrize("factorized_plan", [False, True])
def test_incremental_plan_loss_matches_full_pass(factorized_plan):
    tokens = {"video": {"vocab_size": 9, "grid": [11, 2, 2], "code_size": 2}, "text": {"vocab_size": 9, "grid": [3]}}
    torch.manual_seed(0)
    config = MaskGiTConfig(**tokens, width=16, heads=1, layers=2, plan=[3, 4], factorized_plan=factorized_plan)
    model, plan = MaskGiT(config).eval(), torch.randint(3, (2, 6, 2))
    prompt = cached_prompt = model.create_prompt_cache(torch.randn(2, 3, 16), torch.tensor([False, False]))
    losses = []
    for index in range(12):
        prefix = plan.flatten(1).masked_fill(torch.arange(12) >= index, 0).view_as(plan)
        logits, cached_prompt = model.predict_plan_field(prefix, 5, index, cached_prompt)
        losses.append(torch.nn.functional.cross_entropy(logits, plan.flatten(1)[:, index]))
    expected = model.plan.compute_loss(model._transform_plan(plan, 5, prompt), plan)
    torch.testing.assert_close(torch.stack(losses).mean(), expected)


def test_overfitted_model_reproduces_clips_from_captions(clips):
    torch.manual_seed(0)
    tokenizer = CViViT(
        CViViTConfig(size=32, patch=16, width=32, heads=2, spatial_layers=1, temporal_layers=1, levels=[5, 5, 5])
    )
    ids = tokenizer.encode(np.stack([clip.render(32, 11) for clip in clips[:: len(clips) // 8][:8]]))
    assert len(ids[:, 3:].unique(dim=0)) == 8
    captions = [f"Mugen meets a {name}" for name in ("bee", "frog", "gear", "snail", "worm", "mouse", "face", "slime")]
    text_tokenizer = train_text_tokenizer(captions, 400, 8)
    tokens = {"video": describe_window(tokenizer, 5, 6), "text": describe_text_tokens(text_tokenizer)}
    model = MaskGiT(MaskGiTConfig(**tokens, width=64, layers=2, heads=2, hint_size=0))
    text = text_tokenizer(captions, padding="max_length", return_tensors="pt")
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
    for step in range(300):
        masked = torch.rand(ids.shape) < (1 if step % 2 else 0.6)
        model(ids, masked, text["input_ids"], text["attention_mask"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    pipe = ms.StoryPipeline(model, text_tokenizer, tokenizer, MaskScheduler(4), temperature=0)
    # Each caption is also the background, so the lead-in must reproduce the clip's context, which is then re-encoded.
    reconstructions = tokenizer.decode(ids).numpy().astype(int)
    generated = pipe(
        [[caption] for caption in captions], [[6]] * 8, background=captions, seed=0, precision="float32"
    ).video
    assert [np.abs(reconstructions[:, 5:] - video).mean((1, 2, 3, 4)).argmin() for video in generated] == list(range(8))
    assert np.array_equal(np.stack(generated), reconstructions[:, 5:])


def test_incompatible_tokenizer_is_rejected_before_training(stories, story_models, quickstart, tmp_path):
    def get_training_error(*options):
        message = run_cli("train", "story-tiny", "--data", stories, "--output-dir", tmp_path / "out", *options)
        assert not (tmp_path / "out").exists()
        return message

    assert "Pass its directory with --tokenizer" in get_training_error()
    VideoVQVAE(VideoVQVAEConfig(**load_recipe("video-vqvae-tiny").model)).save_pretrained(tmp_path / "vqvae")
    assert "causal in time" in get_training_error("--tokenizer", tmp_path / "vqvae")
    assert "groups of 2, which do not fit 4 context" in get_training_error(
        "--tokenizer", story_models["tokenizer"], "--set=model.context_frames=4"
    )
    for name, override in (("vocabulary", {"levels": [5, 5]}), ("grid", {"size": 32})):
        CViViT(CViViTConfig(**load_recipe("cvivit-tiny").model | override)).save_pretrained(tmp_path / name)
        assert "another video tokenizer" in get_training_error(
            "--from-pretrained", story_models["cvivit"], "--tokenizer", tmp_path / name
        )


def test_clip_pretraining_then_paper_fine_tuning_setups(dataset, real_stories, stories, story_models, tmp_path):
    def run_training(name, data, *options):
        assert_training_succeeds("story-tiny", data, tmp_path / name, *SHORT_RUN_FLAGS, *options)
        return load_file(tmp_path / name / "generator/model.safetensors")["norm.bias"]

    zero_shot = run_training("zs", dataset, "--tokenizer", story_models["tokenizer"], "--objective=gen")
    fine_tuning_flags = "--from-pretrained", tmp_path / "zs", "--objective=cont"
    setups = {
        "st": ["--datasets=oops"],
        "mt": [],
        "orig": ["--datasets=oops", "--unsplit"],
        "also": [f"--set=data.also={stories}"],
    }
    weights = [
        zero_shot,
        *(run_training(name, real_stories, *fine_tuning_flags, *options) for name, options in setups.items()),
    ]
    assert len(torch.stack(weights).unique(dim=0)) == 5
    assert "deepfakes" in (tmp_path / "mt/README.md").read_text()
    assert (
        run_cli("story", real_stories, "--dataset=oops", "--model", tmp_path / "mt", "--out", tmp_path / "samples")
        is None
    )
    assert sorted(path.name for path in (tmp_path / "samples").glob("*.mp4")) == [
        f"a.{index}.mp4" for index in range(4)
    ]


@pytest.mark.parametrize("architecture", ["t5", "distilbert"])
def test_pretrained_text_encoder_is_frozen_and_saved_with_model(architecture, stories, story_models, tmp_path):
    text_tokenizer = train_text_tokenizer(["Mugen walks"], 300, 64)
    config = {
        "t5": T5Config(vocab_size=300, d_model=16, d_ff=16, d_kv=8, num_layers=1),
        "distilbert": DistilBertConfig(vocab_size=300, dim=16, n_layers=1, n_heads=1, hidden_dim=16),
    }[architecture]
    (encoder := AutoModel.from_config(config)).save_pretrained(tmp_path / "text")
    text_tokenizer.save_pretrained(tmp_path / "text")
    options = (
        "--tokenizer",
        story_models["tokenizer"],
        f"--set=data.text_encoder={tmp_path / 'text'}",
        "--weight_decay=0.1",
    )
    assert_training_succeeds("story-tiny", stories, tmp_path / "out", *SHORT_RUN_FLAGS, *options)
    shutil.rmtree(tmp_path / "text")
    pipe = ms.StoryPipeline.from_pretrained(tmp_path / "out")
    ids, original = torch.tensor([[5, 9, 2]]), (encoder.encoder if architecture == "t5" else encoder).eval()
    assert torch.allclose(pipe.generator.text_encoder.frozen(ids)[0], original(ids)[0], atol=1e-6)
    assert len(pipe(["Mugen walks"], [3]).video) == 3


def test_perceptual_and_adversarial_losses_train_and_resume(real_stories, tmp_path):
    AutoModel.from_config(ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1])).save_pretrained(
        tmp_path / "resnet"
    )
    loss_settings = ["perceptual_weight=0.1", "adversarial_weight=0.1", f"perceptual_model={tmp_path / 'resnet'}"]

    def run_training(name, *options):
        flags = (
            "--max_steps=4",
            "--save_steps=2",
            "--logging_steps=1",
            *(f"--set=data.{setting}" for setting in loss_settings),
        )
        assert_training_succeeds("cvivit-tiny", real_stories, tmp_path / name, *flags, *options)
        return load_file(tmp_path / name / "model.safetensors")

    uninterrupted = run_training("uninterrupted")
    resumed = run_training("resumed", "--resume_from_checkpoint", tmp_path / "uninterrupted/checkpoint-2")
    assert all(torch.equal(uninterrupted[name], resumed[name]) and "critic" not in name for name in uninterrupted)
    assert isinstance(load_model(tmp_path / "uninterrupted/checkpoint-2", CViViT, "tokenizer"), CViViT)
    assert {"perceptual_loss", "adversarial_loss", "critic_loss"} <= set(
        read_json(tmp_path / "uninterrupted/run.json")["history"][0]
    )


def test_paper_recipe_matches_published_parameter_count():
    recipe = load_recipe("story-paper")
    assert load_recipe("story-paper-pretrain").model == recipe.model
    with torch.device("meta"):
        tokenizer = CViViT(CViViTConfig(**load_recipe("cvivit-paper").model))
        text = {"vocab_size": recipe.data["text_vocab_size"], "grid": [recipe.data["text_length"]]}
        model = MaskGiT(MaskGiTConfig(**recipe.model, text=text))
    assert (tuple(model.video.grid), model.config.fps, tokenizer.config.frame_size) == (tokenizer.grid, 8, (96, 160))
    assert model.num_parameters() == pytest.approx(345e6, rel=0.02)
