"""`StoryPipeline` with a MaskGiT."""

import random

import numpy as np
import pytest
from support import read_json
from support.stories import create_indexed_frame, create_timestamps, read_frame_indices, write_indexed_video

import mugen_story as ms
from mugen_story.video_files import read_video

TEXTS = ["Mugen walks to the right.", "Mugen climbs up a ladder."]


@pytest.fixture(scope="module", params=["cvivit", "compact"])
def pipe(request, story_models):
    return ms.StoryPipeline.from_pretrained(story_models[request.param])


def test_output_has_the_requested_frame_count_for_any_context(pipe):
    rng = random.Random(0)
    for frames in (None, 1, 2, 4, 5, 6, 30):
        counts = [rng.randint(1, 14) for _ in range(rng.randint(1, 3))]
        context = frames and np.stack([create_indexed_frame(index) for index in range(frames)])
        video = pipe(texts=[TEXTS[0]] * len(counts), frames_per_text=counts, context=context, background="snow").video
        assert (video.shape, video.dtype) == ((sum(counts), *pipe.size, 3), np.uint8)


def test_seeded_stream_matches_the_batched_call(pipe):
    context = np.stack([create_indexed_frame(index) for index in range(3)])
    stories = [TEXTS, TEXTS[:1]], [[7, 3], [13]], [None, context], ["space", None]
    batched = pipe(*stories, seed=3, num_samples=2, batch_size=3, precision="float32").video
    assert [video.shape[:2] for video in batched] == [(2, 10), (2, 13)]
    for story, sample in np.ndindex(2, 2):
        arguments = [values[story] for values in stories]
        chunks = list(pipe.stream(*arguments, seed=3 + 2 * story + sample, precision="float32"))
        assert np.array_equal(np.concatenate([chunk.frames for chunk in chunks]), batched[story][sample])
    assert [(chunk.sentence, len(chunk.frames)) for chunk in chunks] == [(0, 6), (0, 6), (0, 1)]
    assert not np.array_equal(*batched[0])


def test_each_sentence_defaults_to_two_seconds(pipe):
    assert [len(video) for video in pipe(prompt=[TEXTS, TEXTS[:1]]).video] == [4 * pipe.fps, 2 * pipe.fps]


def test_stream_is_lazy_and_encodes_each_sentence_once(pipe, monkeypatch):
    encoded, encode = [], pipe.generator.encode_text
    monkeypatch.setattr(pipe.generator, "encode_text", lambda ids, mask: encoded.extend(ids) or encode(ids, mask))
    chunks = pipe.stream(TEXTS, [30, 30], background="snow", num_samples=3)
    next(chunks)
    assert len(encoded) == 2
    list(chunks)
    assert len(encoded) == 3


def test_each_window_continues_from_the_last_five_frames(story_models, monkeypatch):
    pipe, contexts = ms.StoryPipeline.from_pretrained(story_models["cvivit"]), []
    encode, pipe.generator.config.drafts = pipe.video_tokenizer.encode, False  # drafts would also call `encode`
    monkeypatch.setattr(
        pipe.video_tokenizer, "encode", lambda video: contexts.append(video[0].numpy()) or encode(video)
    )
    context = np.random.default_rng(0).integers(0, 256, (2, *pipe.size, 3), np.uint8)
    all_frames = np.concatenate([context[[0, 0, 0]], context, pipe(TEXTS, [8, 7], context, seed=0).video])
    assert all(
        np.array_equal(frames, all_frames[start : start + 5])
        for frames, start in zip(contexts, (0, 6, 8, 14), strict=True)
    )


def test_context_is_resized_and_resampled(story_models, tmp_path, monkeypatch):
    pipe = ms.StoryPipeline.from_pretrained(story_models["cvivit"])
    monkeypatch.setattr(type(pipe), "size", (96, 160))
    path = write_indexed_video(tmp_path / "opening.mp4", create_timestamps(24, 2), rotation=90)
    assert read_frame_indices(pipe._load_context(path, None, 5)) == [34, 37, 40, 43, 46]
    assert read_frame_indices(pipe._load_context(read_video(path, 99), 24, 5)) == [35, 38, 41, 44, 47]


def test_saved_pipeline_records_size_fps_and_settings(pipe, tmp_path):
    pipe.save_pretrained(tmp_path)
    index = read_json(tmp_path / "model_index.json")
    assert (tuple(index["_size"]), index["_fps"], index["guidance_scale"]) == (pipe.size, 8, 2)
    videos = [pipeline(TEXTS, [2, 2], seed=1).video for pipeline in (pipe, ms.StoryPipeline.from_pretrained(tmp_path))]
    assert np.array_equal(*videos)
    assert not np.array_equal(videos[0], pipe(TEXTS, [2, 2], seed=1, token_order="confidence", num_steps=5).video)
    assert pipe(TEXTS, [2, 2], precision="bfloat16").video.shape == videos[0].shape
    with pytest.raises(ms.MugenStoryError, match="holds a StoryPipeline"):
        ms.MugenPipeline.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": []}, "empty"),
        ({"texts": None}, "must be a sentence or a list of sentences, got None"),
        ({"frames_per_text": [4]}, "2 sentences and 1 counts"),
        ({"frames_per_text": [4, 0]}, "number of frames is 0"),
        ({"frames_per_text": [4, 2.5]}, "Expected an integer"),
        ({"frames_per_text": [90_000, 90_000]}, "100,000"),
        ({"context": np.zeros((2, 8, 8, 3))}, "A context is float64"),
        ({"num_steps": 0}, "num_steps must be a positive integer, got 0"),
        ({"num_samples": 0}, "num_samples is 0"),
        ({"steps": 3}, "Unknown option 'steps'"),
        ({"texts": [TEXTS] * 3}, "texts has 3 stories"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, story_models):
    pipe = ms.StoryPipeline.from_pretrained(story_models["cvivit"])
    with pytest.raises(ms.MugenStoryError, match=message):
        pipe(**{"texts": TEXTS, "frames_per_text": [4, 4]} | arguments)
