"""Helpers that tests of several packages share."""

import hashlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
COMMAND = Path(sys.executable).with_name("mugen-story")
REFERENCE = Path(os.environ.get("MUGEN_STORY_REFERENCE", ROOT.parent / "shared")).absolute()


def read_json(path):
    return json.loads(Path(path).read_text())


def compute_sha256(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def read_directory_bytes(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()
    }


def read_mp4(path_or_bytes):
    """Return the frames, the frame rate, and the set of codec and pixel format names."""
    source = io.BytesIO(path_or_bytes) if isinstance(path_or_bytes, bytes) else str(path_or_bytes)
    with av.open(source) as container:
        stream = container.streams.video[0]
        names = {container_stream.codec_context.name for container_stream in container.streams} | {
            stream.codec_context.pix_fmt
        }
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(stream)])
        return frames, float(stream.average_rate), names


def run_cli(*arguments):
    """Run a command in this process. Return None on success, otherwise its exit message or status."""
    from mugen_story.cli.main import main

    with mock.patch("sys.argv", ["mugen-story", *map(str, arguments)]), pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code or None


def kill_when(condition, *arguments):
    """Start a command, and send it SIGKILL as soon as `condition` holds."""
    with subprocess.Popen([COMMAND, *map(str, arguments)], stderr=subprocess.DEVNULL) as process:
        while not condition():
            assert process.poll() is None, "the command ended before it could be killed"
            time.sleep(0.005)
        process.kill()


def write_release(root, clips):
    """Write a small release in the official layout. Each split specifies its audio files differently."""
    from mugen_story.media import encode_audio

    index_directory = root / "coinrun_dataset_jsons/release"
    for directory in (index_directory, root / "mix_audio", root / "agent_0.5/audios"):
        directory.mkdir(parents=True)
    entries = []
    for index, clip in enumerate(clips[:6]):
        clip_id = f"agent_0.5 clip (é) {index}"
        video = {"id": clip_id, "json_file": f"agent_0.5/video_metadata/{clip_id}.json"}
        clip.to_json(root / video["json_file"])
        audio_path = f"agent_0.5/audios/{index}.wav" if index == 5 else f"mix_audio/{clip_id}.wav"
        (root / audio_path).write_bytes(encode_audio(create_tone(index), "wav"))
        held_out_fields = {4: {"video_file": audio_path}, 5: {"audio_file": audio_path}}
        video |= held_out_fields.get(index, {"video_file": f"videos/{clip_id}.mp4"})
        annotations = [
            {"type": "auto", "text": clip.describe()},
            {"type": "manual", "text": f"Mugen does thing {index}."},
        ]
        entries.append({"video": video, "annotations": annotations})
    splits = {"train": entries[:4], "train_downsampled": entries[1:3], "val": entries[4:5], "test": entries[5:]}
    for name, data in splits.items():
        (index_directory / f"{name}.json").write_text(
            json.dumps({"metadata": {"data_folder": "nowhere"}, "data": data})
        )
    return root


def create_tone(index):
    """Return a 3.2 s sine wave that 16-bit PCM represents exactly. `index` selects the frequency."""
    return (np.rint(8000 * np.sin(np.arange(70_560) * 0.01 * (index + 1))) / 32768).astype(np.float32)
