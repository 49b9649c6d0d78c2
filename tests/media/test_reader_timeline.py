"""Frames and audio by time. The expected frames are those of `ffmpeg -vf fps=...` with a constant output rate."""

import io
import random
from fractions import Fraction
from math import ceil

import av
import numpy as np
import pytest
from PIL import Image
from support.media import APPLE_DOUBLE, create_beeps, create_indexed_frames, find_beep_times, write_media
from support.stories import read_frame_indices, write_indexed_video

from mugen_story import MugenStoryError
from mugen_story.media import read_audio
from mugen_story.video_files import read_frames_by_index, read_last_frames, read_video, write_lossless_video
from mugen_story.video_reader import VideoReader

FRAMES = create_indexed_frames(100)
BEEP_TIMES = [0.5, 1.7, 3.2]
BEEPS = create_beeps(4, BEEP_TIMES)
# Files without audio, whose frame i is displayed at i / 25 s.
LAYOUTS = {
    "b_frames.mp4": {},
    "offset.mp4": {"start": 5},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "open_gop.mp4": {"codec": "libx265"},
    "offset.mkv": {"start": 5},
    "no_duration.webm": {"codec": "libvpx", "options": {"live": "1"}},
    "no_pts.avi": {},
    "mpeg4_b_frames.avi": {"codec": "mpeg4"},
    "no_timestamps.h264": {},
    "offset.ts": {"start": 1000},
    "sparse_timestamps.mpg": {"codec": "mpeg2video"},
    "b_frames.flv": {},
}


@pytest.fixture(scope="module", params=LAYOUTS)
def video_path(request, tmp_path_factory):
    return write_media(tmp_path_factory.mktemp("layout") / request.param, FRAMES, **LAYOUTS[request.param])


def read_indices(reader, fps, start=0, end=None):
    frames = list(reader.iter_frames(fps, None, start, end))
    return read_frame_indices(np.stack(frames)) if frames else []


def compute_indices(fps, start, count, source_count=100):
    times = (Fraction(str(start)) + Fraction(2 * index + 1, 2 * fps) for index in range(count))
    return [min(ceil(25 * time) - 1, source_count - 1) for time in times]


@pytest.mark.parametrize("fps", [8, 25, 40])
def test_every_layout_gives_the_same_frames_and_duration(video_path, fps):
    with VideoReader(video_path) as reader:
        assert read_indices(reader, fps) == compute_indices(fps, 0, 4 * fps)
        assert reader.metadata[1:] == (pytest.approx(4), 64, 112, False)
    assert read_frame_indices(read_video(video_path, 100)) == list(range(100))


def test_ranges_in_any_order_give_the_frames_of_their_times(video_path):
    rng = random.Random(0)
    with VideoReader(video_path) as reader:
        for start in [0.79, 0.8, 0.81, 0, *(rng.randrange(350) / 100 for _ in range(12))]:
            assert read_indices(reader, 8, start, start + 0.5) == compute_indices(8, start, 4), start
        assert read_indices(reader, 8, 3.75, 9) == compute_indices(8, 3.75, 2)
        assert read_indices(reader, 8, 4.5, 9) == []
    assert read_frame_indices(read_last_frames(video_path, 3, 8, (64, 112))) == [92, 95, 98]


@pytest.mark.parametrize("seed", range(3))
def test_variable_frame_rate_ranges(seed, tmp_path):
    rng = random.Random(seed)
    times = [Fraction(int(tick), 200) for tick in np.cumsum([0, *rng.choices([1, 3, 7, 11, 60], k=80)])]
    with VideoReader(write_indexed_video(tmp_path / "a.mp4", times, 64, 112)) as reader:
        for start in (0, *(Fraction(rng.randrange(30), 10) for _ in range(5))):
            boundaries = [start + Fraction(2 * index + 1, 10) for index in range(5)]
            expected = [sum(time < boundary for time in times) - 1 for boundary in boundaries]
            assert read_indices(reader, 5, float(start), float(start + 1)) == expected


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mpg", "mpeg2video")])
def test_timestamps_that_restart_continue_for_video_and_audio(name, codec, tmp_path):
    audio = {"samples": BEEPS[:-4800], "codec": "mp2", "start": 1.05}
    content = write_media(tmp_path / name, FRAMES, codec, audio, start=1).read_bytes()
    with VideoReader(content * 2) as reader:
        assert read_indices(reader, 25) == [*range(100)] * 2
        assert reader.duration == pytest.approx(8)
        assert read_indices(reader, 25, 6, 6.2) == [50, 51, 52, 53, 54]
        for start in (4, 0):
            assert find_beep_times(reader.read_audio(start, start + 4)) == pytest.approx([0.55, 1.75, 3.25], abs=0.01)


@pytest.mark.parametrize(("name", "codec"), [("a.mov", "pcm_s16le"), ("a.mkv", "pcm_s16le"), ("a.ts", "mp2")])
@pytest.mark.parametrize(("video_start", "audio_start"), [(2, 2), (3, 2), (2, 3)])
def test_streams_that_start_at_different_times_stay_in_sync(name, codec, video_start, audio_start, tmp_path):
    audio = {"samples": BEEPS, "codec": codec, "start": audio_start}
    path = write_media(tmp_path / name, FRAMES, audio=audio, start=video_start)
    video_delay, beep_times = video_start - 2, [time + audio_start - 2 for time in BEEP_TIMES]
    with VideoReader(path) as reader:
        assert read_indices(reader, 25) == [0] * 25 * video_delay + list(range(100))
        assert reader.duration == pytest.approx(4 + video_delay, abs=0.015)  # MP2 starts 10 ms early
        for samples in (reader.read_audio(0, 6), read_audio(path, 6)):
            assert find_beep_times(samples) == pytest.approx(beep_times, abs=0.015)
        assert find_beep_times(reader.read_audio(beep_times[2] - 0.3, 6)) == pytest.approx([0.3], abs=0.015)


def test_a_gap_in_the_audio_is_silence(tmp_path):
    path = write_media(tmp_path / "a.mkv", FRAMES, audio={"samples": BEEPS, "codec": "pcm_s16le", "gap": (1, 2.5)})
    with VideoReader(path) as reader:
        assert find_beep_times(reader.read_audio(0, 4)) == pytest.approx([0.5, 3.2], abs=0.002)
        assert np.array_equal(reader.read_audio(1.5, 2), np.zeros(11_025))


@pytest.mark.parametrize(
    "load", [lambda path: path, lambda path: path.read_bytes(), lambda path: io.BytesIO(path.read_bytes())]
)
def test_audio_can_be_read_while_frames_are_iterated(load, tmp_path):
    with VideoReader(load(write_media(tmp_path / "a.mp4", FRAMES, audio={"samples": BEEPS}))) as reader:
        frames, chunks = [], []
        for index, frame in enumerate(reader.iter_frames(2)):
            frames.append(frame)
            chunks.append(reader.read_audio(index / 2, (index + 1) / 2))
        assert read_frame_indices(np.stack(frames)) == compute_indices(2, 0, 8)
        assert {(chunk.shape, chunk.dtype.name) for chunk in chunks} == {((11_025,), "float32")}
        assert np.abs(np.concatenate(chunks) - reader.read_audio(0, 4)).max() < 0.075  # a shift of half a sample
        assert find_beep_times(np.concatenate(chunks)) == pytest.approx(BEEP_TIMES, abs=0.002)


def test_the_duration_is_that_of_the_video_stream(tmp_path):
    with VideoReader(write_media(tmp_path / "a.mkv", FRAMES[:25], audio={"samples": BEEPS, "codec": "flac"})) as reader:
        assert (reader.duration, reader.has_audio) == (1, True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mp4", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", {}),
        ("a.avi", {}),
    ],
)
def test_a_truncated_file_is_an_error_where_its_data_ends(name, options, tmp_path):
    content = write_media(tmp_path / name, FRAMES, options=options).read_bytes()
    with av.open(tmp_path / name) as container:
        offset = [packet.pos for packet in container.demux(video=0)][70] + 5
    with VideoReader(content[:offset], "cut") as reader:
        assert read_indices(reader, 8, 0, 1) == compute_indices(8, 0, 8)
        for read in (lambda: reader.duration, lambda: read_indices(reader, 8), lambda: read_indices(reader, 8, 3, 4)):
            with pytest.raises(MugenStoryError, match=r"cut is not .*truncated"):
                read()


class CountingFile(io.BytesIO):
    byte_count = 0

    def read(self, size=-1):
        content = super().read(size)
        self.byte_count += len(content)
        return content


def create_noise(count):
    return np.random.default_rng(0).integers(0, 256, (count, 64, 64, 3), np.uint8)


def test_late_range_reads_a_fraction_of_the_file():
    video = create_noise(800)
    write_lossless_video(file := CountingFile(), video, 8)
    indices = [790, 785, 785, 799]
    assert np.array_equal(read_frames_by_index(file, indices), video[indices])
    assert file.byte_count < len(file.getvalue()) / 10


def test_consecutive_ranges_read_a_file_without_an_index_once(tmp_path):
    audio = {"samples": create_beeps(40, range(40)), "codec": "mp2"}
    file = CountingFile(write_media(tmp_path / "a.ts", create_noise(200), audio=audio, fps=5).read_bytes())
    with VideoReader(file) as reader:
        file.byte_count = 0
        for start in range(1, 39):
            assert find_beep_times(reader.read_audio(start + 0.5, start + 1.5)) == pytest.approx([0.5], abs=0.015)
    assert file.byte_count < 1.5 * len(file.getvalue())


def test_a_directory_of_frames_is_read_in_natural_order(tmp_path):
    for index, frame in enumerate(FRAMES[:25]):
        Image.fromarray(frame).save(tmp_path / f"Frame {index}.{'PNG' if index % 2 else 'bmp'}")
    (tmp_path / "._Frame 1.PNG").write_bytes(APPLE_DOUBLE)
    (tmp_path / "notes.txt").touch()
    with VideoReader(tmp_path, directory_fps=25) as reader:
        assert reader.metadata == (25, 1, 64, 112, False)
        assert np.array_equal(list(reader.iter_frames(25)), FRAMES[:25])
        assert read_indices(reader, 8, 0.5) == compute_indices(8, 0.5, 4, 25)
        assert reader.read_audio(0, 1) is None
        (tmp_path / "Frame 3.PNG").write_text("not an image")
        with pytest.raises(MugenStoryError, match=r"Frame 3\.PNG is not a readable"):
            read_indices(reader, 25)
    with pytest.raises(MugenStoryError, match="no frame rate"):
        VideoReader(tmp_path)


def test_storybench_mode_keeps_the_decoder_delay_of_an_avi_file(tmp_path):
    with VideoReader(write_media(tmp_path / "a.avi", FRAMES), storybench=True) as reader:
        assert read_indices(reader, 8)[:6] == [2, 5, 8, 12, 15, 18]  # as the official script gives with FFmpeg 5.1


def test_tags_need_not_be_utf8(tmp_path):
    content = write_media(tmp_path / "a.avi", FRAMES[:5]).read_bytes()
    assert b"Lavf" in content
    with VideoReader(content.replace(b"Lavf", b"Caf\xe9")) as reader:
        assert read_indices(reader, 25) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0,), "fps must"), ((float("nan"),), "fps must"), ((8, None, -1), "start=-1"), ((8, None, 2, 1), "end=1")],
)
def test_invalid_arguments_are_named_in_the_error(arguments, message, tmp_path):
    with (
        VideoReader(write_media(tmp_path / "a.mp4", FRAMES[:2])) as reader,
        pytest.raises(MugenStoryError, match=message),
    ):
        reader.iter_frames(*arguments)
