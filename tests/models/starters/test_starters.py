"""The scene-model starters, on held-out levels and prompts."""

import re
import subprocess

import numpy as np
import pytest
import torch
from safetensors import safe_open
from support import COMMAND, read_json, read_mp4, run_cli

import mugen_story as ms
from mugen_story.cli import quickstart
from mugen_story.evaluation.judges.prompts import is_fulfilled, parse_prompt
from mugen_story.evaluation.judges.sound_onsets import compute_sync_errors
from mugen_story.evaluation.judges.timed_events import crop_events, extract_timed_events
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.art.packs import load_art_pack
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.media import encode_mp4
from mugen_story.models import validation
from mugen_story.models.starters import STARTERS

PROMPTS = [
    "Mugen walks to the left",
    "Mugen climbs up on a ladder",
    "Mugen collects a gem",
    "Mugen jumps over a frog",
    "Mugen walks to the right",
    "Mugen kills a snail",
    "Mugen climbs down on a ladder",
    "Mugen is killed by a slime",
]


@pytest.fixture(scope="module")
def pipe():
    return ms.MugenPipeline.from_pretrained(ms.starter("generator"))


@pytest.fixture(scope="module")
def story():
    return ms.StoryPipeline.from_pretrained(ms.starter("story"))


@pytest.fixture(scope="module")
def judge():
    return ms.EventJudge()


@pytest.fixture(scope="module")
def episodes():
    rows = ms.stream_mugen(seed=99, split="test", modalities=["episode"])
    return [row["episode"] for row in rows.take(40)][::4]


def score_matched_and_shuffled(score, inputs, outputs):
    """Return the mean score of matched pairs, and of pairs whose outputs are rotated by one."""
    return [np.mean(list(map(score, inputs, outputs[shift:] + outputs[:shift]))) for shift in (0, 1)]


def compute_caption_iou(text, episode):
    predicted, expected = set(parse_prompt(text)), set(parse_prompt(episode.describe()))
    return len(predicted & expected) / len(predicted | expected)


def test_starters_are_small_and_have_cards():
    files = [file for name in STARTERS for file in ms.starter(name).rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 120e6
    assert max(file.stat().st_size for file in files) < 50e6
    assert all(re.search("Ice Lake|H100", (ms.starter(name) / "README.md").read_text()) for name in STARTERS)
    for file in (file for file in files if file.suffix == ".safetensors"):
        with safe_open(file, "pt") as weights:
            assert {weights.get_slice(name).get_dtype() for name in weights.keys()} <= {"BF16", "I64"}  # noqa: SIM118


def test_pipeline_tokenizers_match_the_standalone_starters(pipe, story):
    for name, pipelines in (("video_tokenizer", (pipe, story)), ("audio_tokenizer", (pipe,))):
        standalone = type(getattr(pipe, name)).from_pretrained(ms.starter(name))
        assert {getattr(pipeline, name).compute_fingerprint() for pipeline in pipelines} == {
            standalone.compute_fingerprint()
        }


def test_video_tokenizer_reconstructs_clips_and_encodes_a_larger_mp4(pipe, episodes, tmp_path):
    videos = np.stack([episode.render(128, 16) for episode in episodes])
    is_sprite = np.stack([episode.semantic_map(128, 16) for episode in episodes]) >= FIRST_SPRITE_LABEL
    reconstruction = pipe.video_tokenizer.decode(pipe.video_tokenizer.encode(videos)).numpy()
    errors = np.square(reconstruction.astype(np.float32) - videos)
    assert 10 * np.log10(255**2 / errors.mean()) > 35 and 10 * np.log10(255**2 / errors[is_sprite].mean()) > 23

    (file := tmp_path / "large.mp4").write_bytes(encode_mp4(episodes[0].render(256), 30))
    ids = pipe.video_tokenizer.encode(pipe.create_processor("video")(video=file)["videos"])
    assert (ids == pipe.video_tokenizer.encode(videos[:1]))[:, :, :12].float().mean() > 0.95


def test_audio_tokenizer_reconstructs_effects_without_music(pipe, episodes):
    effects = np.stack([episode.sound(tracks="effects") for episode in episodes])
    reconstruction = pipe.audio_tokenizer.decode(
        pipe.audio_tokenizer.encode(np.stack([episode.sound() for episode in episodes]))
    )
    assert np.square(reconstruction.numpy() - effects).sum() < 0.05 * np.square(effects).sum()


def test_text_to_video_matches_prompts_and_has_audio(pipe, judge):
    output = pipe(text=PROMPTS, output="video", seed=0)
    assert output.video.shape == (8, 16, 128, 128, 3) and output.audio.shape == (8, 70_560)
    readings = [judge.read(video, pipe.fps) for video in output.video]
    matched, shuffled = score_matched_and_shuffled(
        lambda text, reading: is_fulfilled(parse_prompt(text), reading.events), PROMPTS, readings
    )
    assert matched >= shuffled + 0.5
    assert np.mean([reading.mugens == 1 for reading in readings]) > 0.95 and np.abs(output.audio).max(1).min() > 0.1
    assert np.array_equal(pipe(text=PROMPTS[3], output="video", seed=3).video[0], output.video[3])


def test_informal_prompts_control_the_direction(pipe, judge):
    templates = [
        "MUGEN RUNS {}!!!",
        "the kitty scoots off to the {}",
        "  go {}  ",
        "Mugen wlaks {} 🐱",
        "qwzx {}wards, quick",
    ]
    directions = ["left", "right"] * 5
    videos = pipe(
        text=[text.format(expected) for text, expected in zip(templates * 2, directions)], output="video", seed=0
    ).video
    detected_directions = [[event.horizontal for event in judge.read(video, pipe.fps).events] for video in videos]
    assert sum(set(actual) - {None} == {expected} for actual, expected in zip(detected_directions, directions)) >= 8


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"temperature": 1e6, "top_p": 1, "guidance_scale": 1}, {"guidance_scale": 50}]
)
def test_extreme_sampling_settings_generate_video(pipe, story, settings):
    video = pipe(text="Mugen is dead", seed=0, **settings).video[0]
    assert story(["Mugen is dead", "Mugen jumps"], [1, 3], seed=0, **settings).video.shape == (4, 128, 128, 3)
    assert story(["Mugen is dead"], [1], video[:1], seed=0, **settings).video.shape == (1, 128, 128, 3)


def test_other_five_directions_match_their_inputs(pipe, judge, episodes):
    videos, waveforms = [episode.render(128, 16) for episode in episodes], [episode.sound() for episode in episodes]

    def count_synchronized_effects(episode, audio):
        return np.sum(
            compute_sync_errors(crop_events(extract_timed_events(episode), 0, 3), audio, load_art_pack("builtin"))
            <= 0.15
        )

    for inputs in ({"video": videos}, {"audio": waveforms}):
        matched, shuffled = score_matched_and_shuffled(
            compute_caption_iou, pipe(**inputs, output="text").text, episodes
        )
        assert matched > shuffled + 0.1
    matched, shuffled = score_matched_and_shuffled(
        count_synchronized_effects, episodes, list(pipe(video=videos, output="audio", seed=0).audio)
    )
    assert matched > 2 * shuffled

    def count_synchronized_events(waveform, video):
        return np.sum(compute_sync_errors(judge.read(video, 5).events, waveform, load_art_pack("builtin")) <= 0.15)

    matched, shuffled = score_matched_and_shuffled(
        count_synchronized_events, waveforms, list(pipe(audio=waveforms, output="video", seed=0).video)
    )
    assert matched > 2 * shuffled
    effects = {"Mugen collects a gem": 2, "Mugen climbs up on a ladder": 7, "Mugen is killed by a bee": 1}
    effect_ids = list(pipe(text=list(effects), output="audio", seed=0).tokens)
    matched, shuffled = score_matched_and_shuffled(lambda effect, ids: effect in ids, effects.values(), effect_ids)
    assert matched > shuffled + 0.5


def test_only_out_of_domain_video_logs_a_warning(pipe, story, episodes, tmp_path, monkeypatch):
    monkeypatch.setattr(validation.logger, "warning", lambda *arguments: warnings.append(arguments[0]))
    warnings, flipped_video = [], episodes[0].render(128, 16)[:, ::-1, :, ::-1]
    for size, episode in zip((96, 256, 500), episodes):
        (file := tmp_path / f"{size}.mp4").write_bytes(encode_mp4(episode.render(size, 32), 10))
        pipe(video=file, output="text")
    assert not warnings
    pipe(video=flipped_video, output="text")
    story(["Mugen jumps"], [1], flipped_video)
    assert len(warnings) == 2 and "outside the tokenizer's domain" in warnings[0]


def test_story_follows_sentence_order_and_background(story, judge):
    texts, results = [PROMPTS[index] for index in (0, 1, 4, 2)], []
    for seed, background in enumerate(["snow", "a starry night"]):
        video = story(texts, [16] * 4, background=background, seed=seed).video
        assert (np.median(video, (1, 2, 3)) > 110).tolist() == [background == "snow"] * 64
        results += [judge.read(segment, story.fps).events for segment in np.split(video, 4)]
    matched, shuffled = score_matched_and_shuffled(
        lambda text, events: is_fulfilled(parse_prompt(text), events), texts * 2, results
    )
    assert matched >= shuffled + 0.5


def test_story_continues_its_context(story, episodes):
    for episode in episodes[:3]:
        context = Renderer(128).render_frames(episode, np.array([0, 4, 8]))
        video = story(["Mugen stays in place."], [2], context=context, seed=0).video
        changes = [np.abs(np.roll(context[-1], shift, 1).astype(int) - video[0]).mean() for shift in range(-9, 10)]
        assert min(changes) < 6


def test_story_is_continuous_across_the_planning_horizon(story):
    video = story(["Mugen walks to the left.", "Mugen walks to the right."] * 7, [25] * 14, seed=0).video
    changes = np.abs(np.diff(video.astype(np.int16), axis=0)).mean((1, 2, 3))
    assert len(video) == 350 and changes[324] < 1.5 * np.delete(changes, 324).max()
    with pytest.raises(ms.MugenStoryError, match="num_steps is for a MaskGiT"):
        story(["Mugen jumps"], [4], num_steps=3)


def test_starters_run_in_bfloat16(episodes):
    pipe = ms.MugenPipeline.from_pretrained(ms.starter("generator"), dtype=torch.bfloat16)
    assert pipe(audio=episodes[0].sound(), output="video", seed=0).video.std() > 10
    assert pipe(video=episodes[0].render(128, 16), output="text").text[0].startswith("mugen")


def test_commands_default_to_the_starters(tmp_path):
    subprocess.run([COMMAND, "generate", "--text", PROMPTS[1], "--out", tmp_path / "a.mp4"], check=True)
    frames, fps, codecs = read_mp4(tmp_path / "a.mp4")
    assert (frames.shape, fps) == ((16, 128, 128, 3), 5) and "aac" in codecs
    assert run_cli("generate", "--video", tmp_path / "a.mp4", "--out", tmp_path / "a.txt") is None
    assert "ladder" in (tmp_path / "a.txt").read_text()
    (tmp_path / "story.yaml").write_text("opening: a.mp4\nsentences:\n- Mugen runs left: 1.5\n")
    assert run_cli("story", tmp_path / "story.yaml", "--out", tmp_path / "b.mp4") is None
    assert len(read_mp4(tmp_path / "b.mp4")[0]) == 12


def test_quickstart_page_has_videos_story_finetune_and_scores(tmp_path, monkeypatch):
    for name, value in {"CLIP_COUNT": 80, "EVALUATION_CLIP_COUNT": 4, "FINETUNE_MINUTES": 0.03}.items():
        monkeypatch.setattr(quickstart, name, value)
    assert run_cli("quickstart", "--out", tmp_path) is None
    page = (tmp_path / "index.html").read_text()
    assert page.count("<video") == 9 and "event accuracy" in page and "reload" not in page
    assert "fine-tuned" in read_json(tmp_path / "report.json")["scores"]
    assert "is not empty" in run_cli("quickstart", "--tiny", "--out", tmp_path)
