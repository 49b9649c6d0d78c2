"""Small media files with the timestamps, streams and display metadata of real ones."""

from fractions import Fraction

import av
import numpy as np

from support.stories import create_indexed_frame

AUDIO_RATE = 48_000
APPLE_DOUBLE = bytes.fromhex("0005160700020000").ljust(4096, b"\xb0")
_CODEC_OPTIONS = {
    "libx264": {"crf": "12", "g": "20", "bf": "3", "sc_threshold": "0", "b_strategy": "0", "preset": "veryfast"},
    "libx265": {"x265-params": "log-level=none:pools=none:keyint=20:crf=12", "preset": "ultrafast"},
    "libvpx": {"g": "20", "b": "1000000", "deadline": "realtime"},
    "mpeg4": {"bf": "2", "qmax": "3"},
    "mpeg2video": {"bf": "2", "qmax": "3"},
}


def create_indexed_frames(count):
    return [create_indexed_frame(index, 64, 112) for index in range(count)]


def create_beeps(seconds, beep_times):
    """Return silence with a 0.1 s tone of amplitude 0.5 at each of `beep_times`."""
    times = np.arange(round(seconds * AUDIO_RATE)) / AUDIO_RATE
    is_beep = sum((start <= times) & (times < start + 0.1) for start in beep_times)
    return (0.5 * np.sin(2 * np.pi * 1000 * times) * is_beep).astype(np.float32)


def find_beep_times(audio, sample_rate=22_050):
    loud_indices = np.flatnonzero(np.abs(audio) > 0.25)
    return (loud_indices[np.diff(loud_indices, prepend=-sample_rate) > sample_rate // 20] / sample_rate).tolist()


def add_video_stream(container, frames, codec="libx264", fps=25, start=0, configure=None):
    """Return a function that encodes `frames`, the first of which starts at `start` seconds."""
    frames = [
        frame if isinstance(frame, av.VideoFrame) else av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
        for frame in frames
    ]
    stream = container.add_stream(codec, rate=fps, options=_CODEC_OPTIONS.get(codec, {}))
    context = stream.codec_context
    context.height, context.width, context.thread_count = frames[0].height, frames[0].width, 1
    context.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
    if not frames[0].format.is_rgb:
        context.pix_fmt = frames[0].format.name
        for name in ("colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(context, name, getattr(frames[0], name))
    if configure:
        configure(stream)

    def encode_packets():
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = round(start * fps) + index, 1 / Fraction(fps)
            yield from stream.encode(frame)
        yield from stream.encode()

    return encode_packets


def add_audio_stream(container, samples, codec="aac", start=0, gap=None):
    """Return a function that encodes `samples`. Packets within the time range `gap` are omitted."""
    stream = container.add_stream(codec, rate=AUDIO_RATE, layout="mono")

    def encode_packets():
        for offset in range(0, len(samples), 960):
            frame = av.AudioFrame.from_ndarray(samples[None, offset : offset + 960], "fltp", "mono")
            frame.sample_rate, frame.time_base = AUDIO_RATE, Fraction(1, AUDIO_RATE)
            frame.pts = round(start * AUDIO_RATE) + offset
            if not (gap and gap[0] <= offset / AUDIO_RATE < gap[1]):
                yield from stream.encode(frame)
        yield from stream.encode()

    return encode_packets


def mux_streams(container, *encoders):
    container.start_encoding()
    packets = [packet for encode_packets in encoders for packet in encode_packets()]
    container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))


def write_media(path, frames, codec="libx264", audio=None, options=None, **video_options):
    """Write a video in the format of the suffix of `path`. `audio` holds the arguments of `add_audio_stream`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", container_options=options) as container:
        encoders = [add_video_stream(container, frames, codec, **video_options)]
        mux_streams(container, *encoders, *([add_audio_stream(container, **audio)] if audio else []))
    return path


def encode_hdr_frame(color, transfer):
    """Return the BT.709 `color` as a 10-bit BT.2020 frame, with white at 203 nits. `transfer` is "hlg" or "pq"."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    luma_weights = np.array([0.2627, 0.6780, 0.0593])
    nits = 203 * to_bt2020 @ (np.array(color) / 255) ** 2.4
    if transfer == "pq":
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (luma_weights @ nits / 1000) ** (1 / 1.2 - 1)
        signal = [
            np.sqrt(3 * x) if x <= 1 / 12 else 0.17883277 * np.log(12 * x - 0.28466892) + 0.55991073 for x in scene
        ]
    luma = luma_weights @ signal
    codes = [64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746]
    planes = np.repeat(np.rint(codes).astype(np.uint16), [64 * 64, 32 * 32, 32 * 32]).reshape(-1, 64)
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p10le")
    frame.color_primaries, frame.colorspace, frame.color_range = 9, 9, 1
    frame.color_trc = {"pq": 16, "hlg": 18}[transfer]
    return frame
