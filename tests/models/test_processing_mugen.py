"""`MugenProcessor`: temporal sampling, resizing, resampling and validation of media."""

import av
import numpy as np
import pytest
import torch
from PIL import Image
from support.media import write_media
from transformers import AutoProcessor, AutoTokenizer

from mugen_story import MugenStoryError, starter
from mugen_story.media import encode_audio, encode_mp4
from mugen_story.models import MugenProcessor

PROCESSOR = MugenProcessor(size=32, frames=16, fps=5, samples=70_560)


def create_ramp_video(fps, seconds, shape=(50, 70)):
    """Return a video whose gray level is 50 times the timestamp in seconds."""
    levels = (50 * np.arange(round(fps * seconds)) / fps).astype(np.uint8)
    return np.broadcast_to(levels[:, None, None, None], (len(levels), *shape, 3))


@pytest.mark.parametrize(("fps", "seconds"), [(30, 3.2), (24, 5), (29.97, 3.3), (10, 1), (2, 4)])
def test_files_and_arrays_are_sampled_by_timestamp(fps, seconds, tmp_path):
    video = create_ramp_video(fps, seconds)
    (tmp_path / "a.mp4").write_bytes(encode_mp4(video, fps))
    expected = 50 * np.minimum(np.floor(np.arange(16) / 5 * fps + 1e-3), len(video) - 1) / fps
    for inputs in (PROCESSOR(video=tmp_path / "a.mp4"), PROCESSOR(video=[video], fps=fps)):
        assert (inputs["videos"].shape, inputs["videos"].dtype) == ((1, 16, 32, 32, 3), torch.uint8)
        assert inputs["videos"].float().mean((0, 2, 3, 4)).tolist() == pytest.approx(expected, abs=3)


def test_array_without_fps_spans_one_clip(clips):
    assert np.array_equal(PROCESSOR(video=clips[0].render(32))["videos"][0], clips[0].render(32, 16))


def test_display_rotation_is_applied(tmp_path):
    frame = np.zeros((32, 32, 3), np.uint8)
    frame[:, 16:] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=5, width=32, height=32)
        stream.set_display_rotation(90)  # anticlockwise, so the right half becomes the top
        container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")) + stream.encode())
    upright = PROCESSOR(video=tmp_path / "a.mp4")["videos"][0, 0].float()
    assert upright[:14].mean() > 240 and upright[18:].mean() < 15


@pytest.mark.parametrize("sample_rate", [8000, 22_050, 48_000])
def test_resampling_and_downmixing_preserve_pitch_and_amplitude(sample_rate):
    waveform = 0.5 * np.sin(2 * np.pi * 440 * np.arange(2 * sample_rate) / sample_rate)
    stereo = np.stack([1.5 * waveform, 0.5 * waveform], 1)
    expected = np.r_[0.5 * np.sin(2 * np.pi * 440 * np.arange(44_100) / 22_050), np.zeros(26_460)]
    for audio in PROCESSOR(
        audio=[waveform, stereo, stereo.T, (32_767 * waveform).astype(np.int16)], sample_rate=sample_rate
    )["audio"]:
        assert np.abs(audio.numpy() - expected).mean() < 0.005


def test_audio_is_read_from_video_file(clips, tmp_path):
    (tmp_path / "a.mp4").write_bytes(encode_mp4(clips[0].render(32, 8), 2.5, clips[0].sound()))
    assert np.corrcoef(PROCESSOR(audio=tmp_path / "a.mp4")["audio"][0], clips[0].sound())[0, 1] > 0.9


def test_invalid_media_raises_clear_error(tmp_path):
    (tmp_path / "silent.mp4").write_bytes(encode_mp4(create_ramp_video(5, 1), 5))
    (tmp_path / "sound.wav").write_bytes(encode_audio(np.zeros(999), "wav"))
    (tmp_path / "empty.mp4").touch()
    for inputs, message in (
        ({"audio": tmp_path / "silent.mp4"}, "has no sound"),
        ({"video": tmp_path / "sound.wav"}, "sound.wav is not a"),
        ({"video": tmp_path / "empty.mp4"}, "empty.mp4 is "),
        ({"video": tmp_path / "absent.mp4"}, "no file"),
        ({"video": [create_ramp_video(5, 0)]}, "at least one frame"),
        ({"video": [create_ramp_video(5, 1) / 255]}, "uint8"),
        ({"audio": [np.full(9, np.nan)]}, "finite"),
        ({"audio": []}, "is empty"),
        ({"text": "Mugen"}, "takes no text"),
    ):
        with pytest.raises(MugenStoryError, match=message):
            PROCESSOR(**inputs)


def test_multichannel_array_is_one_clip():
    mono = np.sin(np.arange(30_000, dtype=np.float32) / 16)
    expected = PROCESSOR(audio=mono)["audio"]
    for channel_count in (1, 2, 6):
        array = np.stack([mono] * channel_count, 1)
        for audio in (array, torch.from_numpy(array)):
            torch.testing.assert_close(PROCESSOR(audio=audio)["audio"], expected)
    assert PROCESSOR(audio=np.stack([mono, mono]))["audio"].shape == (2, 70_560)


@pytest.mark.parametrize("fps", [None, 10])
def test_frame_directory_equals_array(fps, tmp_path):
    video = create_ramp_video(10, 2.3)
    for index, frame in enumerate(video):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    assert torch.equal(PROCESSOR(video=tmp_path, fps=fps)["videos"], PROCESSOR(video=video, fps=fps)["videos"])


def test_avi_file_with_b_frames_is_sampled_in_order(tmp_path):
    path = write_media(tmp_path / "a.avi", create_ramp_video(5, 3.2), fps=5)
    assert PROCESSOR(video=path)["videos"].float().mean((0, 2, 3, 4)).tolist() == pytest.approx(
        range(0, 160, 10), abs=3
    )


def test_videos_argument_and_return_tensors():
    video, audio = create_ramp_video(5, 3.2), np.ones(100, np.float32)
    expected = PROCESSOR(video=[video], audio=audio)
    for return_tensors, array_type in (("pt", torch.Tensor), ("np", np.ndarray), (None, np.ndarray)):
        inputs = PROCESSOR(videos=[video], audio=audio, return_tensors=return_tensors)
        for name in ("videos", "audio"):
            assert type(inputs[name]) is array_type and np.array_equal(inputs[name], expected[name])
    with pytest.raises(MugenStoryError, match="Unknown return_tensors 'tf'"):
        PROCESSOR(videos=[video], return_tensors="tf")
    with pytest.raises(MugenStoryError, match="videos and video are names of the same argument"):
        PROCESSOR(videos=[video], video=[video])


def test_saved_processor_loads_with_auto_processor_and_auto_tokenizer(tmp_path):
    processor, texts = AutoProcessor.from_pretrained(starter("retriever")), ["Mugen jumps", "A [SEP] in a longer text"]
    processor.save_pretrained(tmp_path)
    loaded = AutoProcessor.from_pretrained(tmp_path)
    assert type(loaded) is MugenProcessor and loaded.to_dict() == processor.to_dict()
    ids = AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt").input_ids
    assert torch.equal(ids, processor(text=texts).input_ids)
