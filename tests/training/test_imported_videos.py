"""Imported videos, with non-square frames and some without audio, through every model and protocol."""

import json
import shutil

import numpy as np
import pytest
from support import read_json, read_mp4, run_cli
from support.backbones import write_weights
from support.stories import read_frame_indices
from support.videos import HEIGHT, WIDTH, write_captioned_videos, write_video

import mugen_story as ms
from mugen_story.evaluation.protocols.mugen import evaluate_mugen
from mugen_story.evaluation.study.assignment import AssignmentService, check_caption
from mugen_story.evaluation.study.storage import Study
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.clips.windows import ClipWindows
from mugen_story.media import decode_audio
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.spaces.demo.clips import ClipProvider, encode_clip_file
from mugen_story.training.data.token_shards import load_tokens

CAPTION = "Stripes count up from 40"


def run_training(recipe, data, output_directory, *flags):
    assert run_cli("train", recipe, "--data", data, "--output-dir", output_directory, "--max_steps", 4, *flags) is None
    return output_directory


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`clips` has 2 s at 8 fps. `silent` has no audio or validation split, and `uncaptioned` has no captions either."""
    root = tmp_path_factory.mktemp("imported_videos")
    ms.import_videos(write_captioned_videos(root / "source"), root / "clips", size=(HEIGHT, WIDTH), test=0.2)
    write_video(root / "one/a.mp4", 8)
    ms.import_videos(root / "one", root / "uncaptioned", size=32)
    (root / "one/a.txt").write_text(CAPTION)
    ms.import_videos(root / "one", root / "silent", size=32)
    for name in ("video-vqvae", "audio-vqvae", "retriever"):
        run_training(f"{name}-tiny", root / "clips", root / name)
    tokenizers = ("--tokenizer", root / "video-vqvae", "--tokenizer", root / "audio-vqvae")
    assert run_cli("data", "tokenize", root / "clips", root / "tokens", *tokenizers) is None
    run_training("generator-tiny", root / "tokens", root / "gpt", "--directions", "all")
    return root


def test_gpt_generates_dataset_shape_in_all_directions(root, tmp_path):
    inputs = {"text": CAPTION, "video": root / "source/video1.mp4", "audio": root / "source/video1.mp4"}
    outputs = {"video": "mp4", "audio": "wav", "text": "txt"}
    for source, target in ((source, target) for source in inputs for target in outputs if source != target):
        path = tmp_path / f"{source}.{outputs[target]}"
        assert run_cli("generate", "--model", root / "gpt", f"--{source}", inputs[source], "--out", path) is None
    frames, fps, codecs = read_mp4(tmp_path / "text.mp4")
    assert (frames.shape, fps, "aac" in codecs) == ((4, 32, 48, 3), 2, True)
    assert len(decode_audio((tmp_path / "text.wav").read_bytes(), "audio")) == 44_100 // 1024 * 1024


@pytest.mark.parametrize("recipe", ["generator-tiny", "story-tiny"])
def test_game_tokenizer_must_be_replaced_for_real_video(recipe, root, quickstart, story_models, tmp_path):
    base = quickstart / "generator" if recipe == "generator-tiny" else story_models["compact"]
    flags = "--from-pretrained", base, "--set", "data.replace_tokenizer=true"
    error = run_cli("train", recipe, "--data", root / "clips", "--output-dir", tmp_path / "out", *flags)
    assert "cannot reconstruct real video" in error and not (tmp_path / "out").exists()
    tokenizer_flags = "--from-pretrained", quickstart / "tokenizer"
    tokenizer = run_training("video-tokenizer-finetune", root / "clips", tmp_path / "tokenizer", *tokenizer_flags)
    run_training(recipe, root / "clips", tmp_path / "out", *flags, "--tokenizer", tokenizer)


def test_processor_crops_source_file_like_import(root):
    shutil.copy(root / "source/video1.mp4", root / "query.mp4")
    expected = ms.load_mugen(ms.import_videos(root / "query.mp4", root / "square", size=32), frames=4)[0]["video"]
    run_training("retriever-tiny", root / "square", root / "square-retriever", "--modalities", "video,audio")
    actual = MugenProcessor.from_pretrained(root / "square-retriever")(video=root / "query.mp4")["videos"][0].numpy()
    assert np.abs(actual.astype(int) - expected).mean() < 12


def test_token_shards_record_missing_audio(root):
    tokens = ms.ShardFolder.open(root / "tokens")
    splits = tokens.manifest.get_split_sizes()
    assert sum(len(load_tokens(tokens, split, "default", require_audio=True)) for split in splits) == 22
    assert sum(splits.values()) == 24 and "plan.npy" not in tokens.manifest.members


def test_window_has_frames_and_caption_of_source_clip(root):
    windows = ClipWindows(
        open_clip_source(root / "silent"),
        "train",
        size=(32, 32),
        fps=4,
        context_frames=2,
        new_frames=3,
        require_text=True,
    )
    assert len(windows) == 4 * 6 and windows[8].text == CAPTION and windows[8].timing == (2, 6)
    windows = ClipWindows(
        open_clip_source(root / "clips"), "train", size=(HEIGHT, WIDTH), fps=4, context_frames=2, new_frames=3
    )
    first = int(windows[7].text.split()[-1]) + 16
    assert read_frame_indices(windows[7].video) == [first + offset for offset in (0, 0, 2, 4, 6)]


@pytest.mark.parametrize(("recipe", "size"), [("video-tokenizer-tiny", (32, 48)), ("cvivit-tiny", (32, 48))])
def test_maskgit_trains_on_each_tokenizer_and_generates_from_text(recipe, size, root, tmp_path):
    tokenizer = run_training(recipe, root / "clips", tmp_path / "tokenizer")
    model = run_training("story-tiny", root / "clips", tmp_path / "story", "--tokenizer", tokenizer)
    assert run_cli("generate", "--model", model, "--text", CAPTION, "--seconds", 1, "--out", tmp_path / "a.mp4") is None
    assert read_mp4(tmp_path / "a.mp4")[0].shape == (8, *size, 3)
    assert "story model" in run_cli("generate", "--model", model, "--text", CAPTION, "--out", tmp_path / "a.wav")


@pytest.mark.parametrize("data_name", ["silent", "tokens"])
def test_a_gpt_with_plan_tokens_fine_tunes(data_name, root, quickstart, tmp_path):
    data = root / data_name
    if data_name == "tokens":
        data = tmp_path / "tokens"
        assert run_cli("data", "tokenize", root / "clips", data, "--tokenizer", quickstart / "tokenizer") is None
    assert ms.MugenPipeline.from_pretrained(quickstart / "generator").generator.config.modalities["video"]["plan"]
    model = run_training("generator-tiny", data, tmp_path / "gpt", "--from-pretrained", quickstart / "generator")
    pipe = ms.MugenPipeline.from_pretrained(model)
    assert (pipe.fps, pipe.generator.config.art, pipe(text=CAPTION, seed=0).video.shape) == (
        2,
        "none",
        (1, 4, 32, 32, 3),
    )
    assert "license: other" in (model / "README.md").read_text()


def test_a_maskgit_with_plan_tokens_fine_tunes(root, story_models, tmp_path):
    assert ms.StoryPipeline.from_pretrained(story_models["compact"]).generator.config.plan
    model = run_training("story-tiny", root / "clips", tmp_path / "story", "--from-pretrained", story_models["compact"])
    pipe = ms.StoryPipeline.from_pretrained(model)
    assert not pipe.generator.config.plan and pipe([CAPTION], [7], seed=0).video.shape == (7, 32, 32, 3)


def test_audio_modality_is_removed_for_videos_without_audio(root, tmp_path):
    retriever = run_training("retriever-tiny", root / "silent", tmp_path / "retriever")
    assert read_json(retriever / "config.json")["modalities"] == ["video", "text"]
    model = run_training("generator-tiny", root / "silent", tmp_path / "gpt", "--from-pretrained", root / "gpt")
    assert sorted(ms.MugenPipeline.from_pretrained(model).generator.config.directions) == ["text->video", "video->text"]


def test_a_validation_split_without_audio_does_not_stop_training(root, tmp_path):
    write_video(tmp_path / "in/train/a.mp4", has_audio=True)
    write_video(tmp_path / "in/validation/b.mp4", first_index=100)
    ms.import_videos(tmp_path / "in", tmp_path / "clips", size=32)
    assert read_json(run_training("audio-vqvae-tiny", tmp_path / "clips", tmp_path / "model") / "run.json")["finished"]


def test_search_ranks_query_clip_first(root):
    row = ms.load_mugen(root / "clips", size=(32, 48), frames=4)[5]
    (hit,) = ms.search(root / "clips", root / "retriever", video=row["video"], split="train", top=1)
    assert (hit.id, hit.row, hit.auto_text) == (row["id"], 5, row["manual_texts"][0])


def test_reports_and_studies_use_the_datasets_shape(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, backbone = root / "clips", f"retriever={root / 'retriever'}"
    for direction in ("text-video", "video-audio"):
        options = ("--direction", direction, "--backbone", backbone, "--out", direction)
        assert run_cli("evaluate", "mugen", data, root / "gpt", *options) is None
    report = read_json("text-video.json")
    assert (report["about"]["size"], report["about"]["fps"], report["about"]["rows"]) == ("48x32", 2, 4)
    assert {"gpt", "reconstruction", "ground truth"} <= report["scores"].keys()
    assert run_cli("evaluate", "retrieval", data, "--model", root / "retriever", "--out", "recall") is None
    assert read_json("recall.json")["scores"]["retriever"]["text to video, recall at 5"]["mean"] == 1

    assert (
        run_cli("study", "build", "mugen", data, "text-video-samples", "video-audio-samples", "--out", "study") is None
    )
    shapes = {(frames.shape, fps) for frames, fps, _ in map(read_mp4, tmp_path.glob("study/clips/*.mp4"))}
    assert shapes == {((4, 32, 48, 3), 2), ((16, HEIGHT, WIDTH, 3), 8)}
    assert run_cli("study", "build", "captions", root / "uncaptioned", "--out", "captions") is None
    rules = check_caption(
        "White stripes blink under a red band", AssignmentService(Study.open("captions")).caption_rules
    )
    assert [rule["met"] for rule in rules] == [True, True]


def test_image_backbone_scores_sample_frames(root, tmp_path):
    (samples := tmp_path / "samples").mkdir()
    for row in ms.load_mugen(root / "clips", "test", size=(32, 48), frames=4):
        np.save(samples / f"{row['id']}.0.npy", row["video"])
    backbones = [ms.load_backbone("clip", write_weights("clip", tmp_path))]
    report = evaluate_mugen(root / "clips", samples, backbones=backbones, with_baselines=False)
    distance, match = (report.scores["samples"][name]["mean"] for name in report.metrics)
    assert distance == pytest.approx(0, abs=1e-3) and match == [*report.scores["ground truth"].values()][1]["mean"]


def test_attached_captions_appear_on_stats_page(root, tmp_path):
    (tmp_path / "captions.jsonl").write_text(json.dumps({"id": "a-0-1", "text": "<b>Stripes</b>"}))
    assert (
        run_cli("data", "attach-captions", root / "uncaptioned", tmp_path / "captions.jsonl", tmp_path / "out") is None
    )
    assert [row["manual_texts"] for row in ms.load_mugen(tmp_path / "out")] == [[], ["<b>Stripes</b>"], [], []]
    assert run_cli("data", "stats", tmp_path / "out", "--out", tmp_path / "stats.html") is None
    page = (tmp_path / "stats.html").read_text()
    assert "&lt;b&gt;Stripes" in page and "2 s at 8 fps" in page and page.count("<video") == 4


def test_demo_encodes_stored_clip_and_lists_caption(root):
    clips = ClipProvider(str(root / "silent"))
    assert clips.list_example_prompts() == [CAPTION]
    assert read_mp4(encode_clip_file(clips.source.read_clip("train", 1), 256))[0].shape == (16, 32, 32, 3)


INVALID_COMMANDS = {
    "train event-reader-tiny --data clips": "requires game state",
    "train audio-tokenizer-starter --data clips": "requires game state",
    "train video-tokenizer-starter --data clips": "requires game state",
    "train video-tokenizer-tiny --data clips --set model.sprite_weight=4": "sprite_weight other than 1 requires game",
    "train generator-tiny --data tokens --set data.plan=true": "data.plan requires game state",
    "train story-tiny --data clips --set data.plan=true": "data.plan requires game state",
    "train video-vqvae-tiny --data clips --size 30x48": "powers of two that divide",
    "train audio-vqvae-tiny --data silent": "has audio",
    "train retriever-tiny --data silent --modalities audio,text": "has audio",
    "train retriever-tiny --data uncaptioned": "has a caption",
    "train generator-tiny --data uncaptioned --tokenizer video-vqvae": "has a caption",
    "data tokenize silent out --tokenizer audio-vqvae": "has audio",
    "data export clips out": "requires game state",
    "search clips --text stripes": "trained on the game",
    "search clips --text stripes --art builtin": "requires game state",
    "evaluate retrieval clips": "trained on the game",
    "evaluate faults clips": "requires game state",
}


@pytest.mark.parametrize(("command", "cause"), INVALID_COMMANDS.items())
def test_error_names_missing_game_state_audio_or_caption(command, cause, root, monkeypatch):
    monkeypatch.chdir(root)
    assert cause in run_cli(*command.split(), *["--output-dir", "out"] * command.startswith("train"))
    assert not (root / "out").exists()
