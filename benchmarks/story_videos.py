"""Compare video preprocessing with StoryBench's scripts/preprocess_videos.sh, which needs ffmpeg, OpenCV and tqdm.

python benchmarks/story_videos.py STORYBENCH_CHECKOUT VIDEO_DIRECTORY...
"""

import json
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
from timing import measure_seconds_per_item, print_header, print_row

import mugen_story as ms
from mugen_story.video_files import read_metadata
from mugen_story.video_reader import VideoReader


def compute_psnr(video: np.ndarray, reference: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.mean(np.square(video.astype(np.float32) - reference[: len(video)])))


def format_directory_size(directory: Path) -> str:
    return f"{sum(path.stat().st_size for path in directory.rglob('*') if path.is_file()) / 1e6:,.0f} MB"


def compare_preprocessing(checkout: Path, video_directory: Path, work_directory: Path) -> None:
    shutil.copytree(checkout / "scripts", work_directory / "scripts")
    (raw_directory := work_directory / "data/videos/raw/oops").mkdir(parents=True)
    paths = [
        shutil.copyfile(path, raw_directory / f"{index}.mp4")
        for index, path in enumerate(sorted(video_directory.glob("*.mp4")))
    ]
    stories = [
        {"video": path.name, "text": "It plays.", "start": 0, "end": read_metadata(path).duration} for path in paths
    ]
    (work_directory / "stories.jsonl").write_text("\n".join(map(json.dumps, stories)))
    script = work_directory / "scripts/preprocess_videos.sh"
    # Iterating over the absent datasets would add to the official time.
    script.write_text(script.read_text().replace("uvo_videos_dense uvo_videos_sparse oops didemo", "oops"))
    run_indices = count()

    def run_official_script() -> int:
        subprocess.run(["bash", script], cwd=script.parent, check=True, capture_output=True)
        return 1

    def run_import() -> int:
        command = (
            "data",
            "import-storybench",
            work_directory / "stories.jsonl",
            work_directory / f"ours{next(run_indices)}",
            "--videos",
            raw_directory,
        )
        subprocess.run([Path(sys.executable).with_name("mugen-story"), *command], check=True, capture_output=True)
        return 1

    times = measure_seconds_per_item({"official": run_official_script, "ours": run_import}, rounds=3, warm_up=())
    our_video = ms.load_storybench(work_directory / "ours0", task="story_gen")[0]["target"]
    official_video = np.load(work_directory / "data/videos/npy_origpix_8fps/oops/0.npy")[..., ::-1]
    with VideoReader(paths[0], storybench=True) as reader:
        source = np.stack(list(reader.iter_frames(8)))
        name = f"{len(paths)} of {reader.duration:.0f} s, {reader.metadata.width}x{reader.metadata.height}"
    shutil.rmtree(raw_directory)
    cells = [
        f"{seconds:.1f} s, {format_directory_size(directory)}, {compute_psnr(video, source):.1f} dB"
        for seconds, directory, video in (
            (times["official"], work_directory / "data", official_video),
            (times["ours"], work_directory / "ours0", our_video),
        )
    ]
    print_row(name, *cells, f"{times['official'] / times['ours']:.1f}x")


if __name__ == "__main__":
    print_header("Videos", "Official", "Ours", "Ratio")
    for directory in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            compare_preprocessing(Path(sys.argv[1]), Path(directory), Path(temporary_directory))
