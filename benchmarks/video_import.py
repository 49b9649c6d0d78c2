"""Compare importing videos with an FFmpeg loop, and loading their clips with torchcodec and decord.

python benchmarks/video_import.py VIDEO... [--only import loading memory]

It needs `ffmpeg` on the PATH, and torchcodec or decord. Each VIDEO is copied to make a directory of source files.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from shlex import quote

from timing import measure_seconds_per_item, print_header, print_row
from workloads.measurement import measure_command

FRAME_COUNT, FPS, FRAME_SIZE = 16, 8, 128
FILE_COUNT, CLIPS_PER_ROUND = 100, 40
MEMORY_FILE_COUNTS = (100, 10_000)
COMMAND = [sys.executable, "-m", "mugen_story", "data", "import-videos"]
# The same filters, codecs and quality as our import, with one thread per process.
FFMPEG_OPTIONS = (
    f"-filter_threads 1 -vf fps={FPS},"
    f"scale={FRAME_SIZE}:{FRAME_SIZE}:force_original_aspect_ratio=increase,crop={FRAME_SIZE}:{FRAME_SIZE} "
    f"-c:v libx264 -preset ultrafast -qp 16 -g {FRAME_COUNT} -threads 1 -c:a flac -sample_fmt s16 -ac 1 -ar 22050 "
    f"-f segment -segment_time {FRAME_COUNT / FPS}"
).split()


def create_source_directory(video: Path, directory: Path, file_count: int) -> Path:
    directory.mkdir()
    first_copy = shutil.copyfile(video, directory / f"0{video.suffix}")
    for index in range(1, file_count):
        (directory / f"{index}{video.suffix}").hardlink_to(first_copy)
    rows = (f"{index}{video.suffix},The caption of video {index}" for index in range(file_count))
    (directory / "metadata.csv").write_text("\n".join(["file_name,text", *rows]))
    return directory


def run_import(source: Path, output_directory: Path) -> int:
    shutil.rmtree(output_directory, ignore_errors=True)
    subprocess.run([*COMMAND, source, output_directory], check=True, capture_output=True)
    return 1


def compare_import(source: Path, work_directory: Path) -> list[str]:
    def convert_file(path: Path) -> None:
        inputs = ["ffmpeg", "-nostdin", "-y", "-v", "error", "-threads", "1", "-i", path]
        subprocess.run([*inputs, *FFMPEG_OPTIONS, work_directory / f"{path.stem}-%03d.mkv"], check=True)

    def run_ffmpeg_loop() -> int:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(convert_file, source.glob("[0-9]*")))
        return 1

    candidates = {"ffmpeg": run_ffmpeg_loop, "ours": lambda: run_import(source, work_directory / "clips")}
    times = measure_seconds_per_item(candidates, rounds=3, warm_up=())
    return [f"{times['ffmpeg']:.1f} s", f"{times['ours']:.1f} s", f"{times['ffmpeg'] / times['ours']:.1f}x"]


def create_peer_loaders(height: int, width: int) -> dict[str, Callable[[str, list[int]], object]]:
    """Each loader opens a source file, and decodes frames directly to `height` by `width` on one thread."""
    loaders = {}
    if find_spec("torchcodec"):
        from torchcodec.decoders import VideoDecoder
        from torchcodec.transforms import Resize

        options = {"seek_mode": "approximate", "num_ffmpeg_threads": 1, "dimension_order": "NHWC"}
        loaders["torchcodec"] = lambda path, indices: (
            VideoDecoder(path, transforms=[Resize((height, width))], **options).get_frames_at(indices).data
        )
    if find_spec("decord"):
        from decord import VideoReader

        loaders["decord"] = lambda path, indices: (
            VideoReader(path, height=height, width=width, num_threads=1).get_batch(indices).asnumpy()
        )
    return loaders


def compare_loading(source: Path, work_directory: Path) -> list[str]:
    import torch

    import mugen_story as ms
    from mugen_story.video_files import read_metadata

    torch.set_num_threads(1)
    run_import(source, work_directory / "clips")
    paths = sorted(source.glob("[0-9]*"))
    metadata, rows = read_metadata(paths[0]), ms.load_mugen(work_directory / "clips", modalities=["video", "text"])
    row_indices = random.Random(0).sample(range(len(rows)), CLIPS_PER_ROUND)
    clips = []  # the same clips, as (source file, frame indices)
    for clip_id in rows.select(row_indices)["id"]:
        stem, _, clip_index = clip_id.split("-")
        times = ((int(clip_index) * FRAME_COUNT + index) / FPS for index in range(FRAME_COUNT))
        clips.append((str(source / f"{stem}{paths[0].suffix}"), [int(time * metadata.fps) for time in times]))

    def count_clips(videos) -> int:
        return sum(tuple(video.shape) == (FRAME_COUNT, FRAME_SIZE, FRAME_SIZE, 3) for video in videos)

    candidates = {
        name: lambda load=load: count_clips(load(*clip) for clip in clips)
        for name, load in create_peer_loaders(FRAME_SIZE, FRAME_SIZE).items()
    }
    times = measure_seconds_per_item(
        candidates | {"ours": lambda: count_clips(rows[index]["video"] for index in row_indices)}, 5
    )
    cells = [f"{1000 * times[name]:.1f} ms" if name in times else "" for name in ("torchcodec", "decord", "ours")]
    return [*cells, f"{min(times[name] for name in candidates) / times['ours']:.1f}x"]


def measure_memory(video: Path, work_directory: Path) -> list[str]:
    cells = []
    for file_count in MEMORY_FILE_COUNTS:
        source = create_source_directory(video, work_directory / f"source{file_count}", file_count)
        cost = measure_command(" ".join(map(quote, [*COMMAND, source.name, f"clips{file_count}"])), work_directory)
        cells.append(f"{cost.seconds:.1f} s, {cost.peak_bytes / 1e6:.0f} MB")
    return cells


def main() -> None:
    headers = {  # memory is first, because a child's peak memory starts at its parent's
        "memory": [f"{count:,} videos" for count in MEMORY_FILE_COUNTS],
        "import": ["FFmpeg loop", "Ours", "Ratio"],
        "loading": ["torchcodec", "decord", "Ours", "Ratio to the faster"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", choices=headers, default=["import", "loading"])
    arguments = parser.parse_args()
    for name in filter(arguments.only.__contains__, headers):
        print_header("Source", *headers[name])
        for video in arguments.videos:
            with tempfile.TemporaryDirectory() as directory:
                work_directory = Path(directory)
                if name == "memory":
                    cells = measure_memory(video, work_directory)
                else:
                    source = create_source_directory(video, work_directory / "source", FILE_COUNT)
                    cells = (compare_import if name == "import" else compare_loading)(source, work_directory)
                print_row(video.name, *cells)


if __name__ == "__main__":
    main()
