"""Display metadata and stream selection. The expected images are those that FFmpeg displays."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image, ImageOps
from support.media import (
    add_audio_stream,
    add_video_stream,
    create_beeps,
    encode_hdr_frame,
    find_beep_times,
    mux_streams,
    write_media,
)

from mugen_story import MugenStoryError
from mugen_story.video_reader import VideoReader

COLORS = np.array([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (200, 200, 200)]], np.uint8)
QUADRANTS = COLORS.repeat(32, 0).repeat(48, 1)


def read_first_frames(path, size, **options):
    """Return the first frame from the RGB path and from the YUV path."""
    with VideoReader(path, **options) as reader:
        return next(reader.iter_frames(25, size)), next(reader.iter_yuv_frames(25, size)).to_ndarray(format="rgb24")


def sample_quadrants(image):
    height, width = image.shape[:2]
    return image[height // 4 :: height // 2, width // 4 :: width // 2].astype(int)


def create_solid_frames(value, size, count=3):
    return [np.full((size, size, 3), value, np.uint8)] * count


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_all_eight_orientations(degrees, hflip, tmp_path):
    path = write_media(
        tmp_path / "a.mp4", [QUADRANTS], configure=lambda stream: stream.set_display_rotation(degrees, hflip=hflip)
    )
    expected = np.rot90(COLORS, degrees // 90)[:, :: -1 if hflip else 1]
    size = (96, 64) if degrees % 180 else (64, 96)
    with VideoReader(path) as reader:
        assert next(reader.iter_frames(25)).shape[:2] == reader.metadata[2:4] == size
    for image in (*read_first_frames(path, size), *read_first_frames(path, (32, 32), storybench=True)):
        assert np.abs(sample_quadrants(image) - expected).max() < 8


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_of_frame_files(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(QUADRANTS).save(tmp_path / "0.jpg", exif=exif, quality=95)
    with Image.open(tmp_path / "0.jpg") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    for image in read_first_frames(tmp_path, expected.shape[:2], directory_fps=25):
        assert np.abs(sample_quadrants(image) - sample_quadrants(expected)).max() < 6


@pytest.mark.parametrize(("name", "degrees"), [("a.mp4", 0), ("a.mkv", 0), ("a.mp4", 90)])
def test_pixel_aspect_ratio_is_applied(name, degrees, tmp_path):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    stored = np.zeros((64, 64, 3), np.uint8)
    stored[16:48, 24:40] = 255
    path = write_media(tmp_path / name, [stored], configure=configure)
    with VideoReader(path) as reader:
        images = [next(reader.iter_frames(25)), *read_first_frames(path, (64, 64))]
    assert images[0].shape[:2] == ((128, 64) if degrees else (64, 128))
    for image in images:
        assert [(image[..., 0] > 128).any(axis).sum() for axis in (0, 1)] == [32, 32]
    with VideoReader(path, storybench=True) as reader:
        assert reader.metadata[2:4] == (64, 64)


def test_container_cropping_is_applied(tmp_path):
    padded = np.pad(QUADRANTS, ((0, 16), (8, 8), (0, 0)))
    path = write_media(tmp_path / "a.mov", [padded])
    # A clean aperture box: width, height and the center's offsets, as fractions.
    clean_aperture = struct.pack(">I4s8i", 40, b"clap", 96, 1, 64, 1, 0, 1, -8, 1)
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"avcC") - 4
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.rindex(box_type, 0, offset) - 4
        struct.pack_into(">I", content, start, struct.unpack_from(">I", content, start)[0] + len(clean_aperture))
    path.write_bytes(content[:offset] + clean_aperture + content[offset:])
    with VideoReader(path) as reader:
        assert np.abs(next(reader.iter_frames(25)).astype(int) - QUADRANTS).mean() < 4
    assert np.abs(read_first_frames(path, (64, 96))[1].astype(int) - QUADRANTS).mean() < 4


@pytest.mark.parametrize("colorspace", ["ITU601", "ITU709"])
@pytest.mark.parametrize("color_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
def test_color_matrix_and_range(colorspace, color_range, codec, tmp_path):
    frame = av.VideoFrame.from_ndarray(QUADRANTS, "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range=color_range)
    path = write_media(tmp_path / "a.mkv", [frame], codec)
    for image in (*read_first_frames(path, (64, 96)), *read_first_frames(path, (32, 32))):
        assert np.abs(sample_quadrants(image) - COLORS).max() < 5
    with VideoReader(path) as reader:  # an encoder stores the planes without the frame's tags
        planes = next(reader.iter_yuv_frames(25, (64, 96))).to_ndarray()
    untagged = av.VideoFrame.from_ndarray(planes, "yuv420p").to_ndarray(format="rgb24")
    assert np.abs(sample_quadrants(untagged) - COLORS).max() < 5


@pytest.mark.parametrize("transfer", ["hlg", "pq"])
def test_hdr_is_tone_mapped(transfer, tmp_path):
    colors = [(60, 200, 60), (200, 140, 110), (128, 128, 128), (20, 20, 20), (255,) * 3, (300,) * 3, (450,) * 3]
    path = write_media(tmp_path / "a.mov", [encode_hdr_frame(color, transfer) for color in colors], "libx265")
    with VideoReader(path) as reader:
        rgb = np.array([frame[32, 32] for frame in reader.iter_frames(25)], int)
        yuv = [frame.to_ndarray(format="rgb24")[8, 8] for frame in reader.iter_yuv_frames(25, (16, 16))]
    assert np.abs(rgb[:4] - colors[:4]).max() < 8
    assert 238 < rgb[4, 1] < rgb[5, 1] < rgb[6, 1]  # highlights are compressed, not clipped
    assert np.abs(rgb - yuv).max() < 5
    with av.open(path) as container, VideoReader(path, storybench=True) as reader:
        unmapped = next(container.decode(video=0)).to_ndarray(format="rgb24")
        assert np.abs(next(reader.iter_frames(25)).astype(int) - unmapped).max() < 3


def set_cover_disposition(stream):
    stream.disposition = Disposition.attached_pic


def set_default_disposition(stream):
    stream.disposition = Disposition.default


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("a.mp4", {"frames": create_solid_frames(0, 128, 1), "codec": "png", "configure": set_cover_disposition}, {}),
        ("a.nut", {"frames": create_solid_frames(0, 32)}, {}),
        ("a.mkv", {"frames": create_solid_frames(0, 128)}, {"configure": set_default_disposition}),
    ],
    ids=["cover art", "lower resolution", "not default"],
)
def test_the_main_video_stream_is_selected(name, first, second, tmp_path):
    with av.open(tmp_path / name, "w") as container:
        encoders = (
            add_video_stream(container, **first),
            add_video_stream(container, create_solid_frames(200, 64), **second),
        )
        mux_streams(container, *encoders)
    with VideoReader(tmp_path / name) as reader:
        video = reader.read_all_frames(9)
    assert video.shape == (3, 64, 64, 3) and video.min() > 190


def test_the_default_audio_stream_is_selected(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        encoders = [add_audio_stream(container, create_beeps(1, [time]), "flac") for time in (0.2, 0.6)]
        set_default_disposition(container.streams[1])
        mux_streams(container, *encoders, add_video_stream(container, create_solid_frames(0, 32)))
    with VideoReader(tmp_path / "a.mkv") as reader:
        assert find_beep_times(reader.read_audio(0, 1)) == pytest.approx([0.6], abs=0.002)


def test_a_sound_file_with_cover_art_is_not_a_video(tmp_path):
    audio = {"samples": create_beeps(1, [0])}
    path = write_media(tmp_path / "a.mp4", create_solid_frames(0, 64, 1), "png", audio, configure=set_cover_disposition)
    with pytest.raises(MugenStoryError, match="no decodable video stream"):
        VideoReader(path)


def test_frames_that_change_size_are_resized_to_the_first(tmp_path):
    segments = [write_media(tmp_path / "a.ts", create_solid_frames(size, size, 10)).read_bytes() for size in (64, 128)]
    with VideoReader(b"".join(segments)) as reader:
        video = np.stack(list(reader.iter_frames(25)))
    assert video.shape == (20, 64, 64, 3)
    assert video.mean((1, 2, 3)).tolist() == pytest.approx([64] * 10 + [128] * 10, abs=3)
