"""Source videos for `data import-videos`, whose pixels encode their frame index and whose audio encodes the time."""

import numpy as np

from mugen_story.media import SAMPLE_RATE, encode_mp4
from support.stories import create_indexed_frame

HEIGHT, WIDTH = 48, 80


def create_audio(seconds):
    """Return a tone of 400 Hz in the first second, 800 Hz in the next, and so on."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return (0.4 * np.sin(2 * np.pi * 400 * (1 + times.astype(int)) * times)).astype(np.float32)


def find_frequency(audio):
    return round(np.abs(np.fft.rfft(audio)).argmax() * SAMPLE_RATE / len(audio), -2)


def encode_video(seconds=2, first_index=0, fps=8, has_audio=False):
    frames = (create_indexed_frame(first_index + index, HEIGHT, WIDTH) for index in range(round(seconds * fps)))
    return encode_mp4(frames, fps, create_audio(seconds) if has_audio else None)


def write_video(path, *arguments, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_video(*arguments, **options))
    return path


def write_captioned_videos(directory, count=12):
    """Write videos of 4 s with a metadata.csv. All but the first have audio."""
    lines = ["file_name,text"]
    for index in range(count):
        write_video(directory / f"video{index}.mp4", 4, 40 * index, has_audio=index > 0)
        lines.append(f"video{index}.mp4,Stripes count up from {40 * index}")
    (directory / "metadata.csv").write_text("\n".join(lines))
    return directory
