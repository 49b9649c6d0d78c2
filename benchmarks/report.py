"""Compare a StoryBench report's time with the official scripts': full-size Inception, CLIP and DOVER, random weights.

python benchmarks/report.py STORYBENCH_CHECKOUT

The official scripts need open_clip_torch, timm, einops, scipy and absl-py. Both implementations skip FVD, whose network
exists only as a weights file. Both run in this process, so import time is excluded.
"""

import argparse
import contextlib
import io
import json
import os
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import open_clip
import torch
import transformers
import yaml
from absl import flags
from device_options import parse_args_with_device
from timing import measure_seconds_per_item, print_header, print_row

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.evaluation.protocols.page import write_report
from mugen_story.evaluation.protocols.storybench import evaluate_storybench
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.video_files import write_lossless_video

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.backbones import randomize_weights, write_weights

VIDEO_COUNT, FRAME_COUNT, SAMPLE_COUNT = 2, 6, 2
OFFICIAL_RUNS = [(script, model) for script in ("fid_inception", "fid_clip") for model in ("ground_truth", "model")]
OFFICIAL_RUNS += [("vtm_clip", "model"), ("pqa_dover", "model")]


def write_test_data(directory: Path) -> None:
    (directory / "videos").mkdir()
    for index, story in zip(range(VIDEO_COUNT), ms.stream_storybench(size=(96, 160))):
        with (directory / f"videos/v{index}.mp4").open("wb") as file:
            write_lossless_video(file, story["target"][:FRAME_COUNT], 8)
    lines = [
        json.dumps({"video": f"v{index}", "text": "Mugen walks.", "start": 0, "end": FRAME_COUNT / 8})
        for index in range(VIDEO_COUNT)
    ]
    (directory / "stories.jsonl").write_text("\n".join(lines))
    for row in ms.load_storybench(
        import_storybench([directory / "stories.jsonl"], directory / "ours", directory / "videos"), task="story_gen"
    ):
        samples = np.concatenate([np.roll(row["target"], 9 + index, 2) for index in range(SAMPLE_COUNT)], 2)
        for model, video in (("ground_truth", row["target"]), ("model", samples)):
            (raw_directory := directory / f"data/{model}/story_gen/set/raw").mkdir(parents=True, exist_ok=True)
            np.savez(raw_directory / row["id"], video=video, frames=row["frames_per_text"], texts=row["texts"])


def write_clip_weights(directory: Path) -> Path:
    config = transformers.CLIPConfig.from_pretrained(model_directory := write_weights("clip", directory))
    text = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12, "num_hidden_layers": 12}
    vision = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 24}
    config.text_config.update(text)
    config.vision_config.update(vision | {"image_size": 336, "patch_size": 14})
    transformers.CLIPModel(config).save_pretrained(model_directory)
    return model_directory


def write_dover_weights(checkout: Path, directory: Path) -> Path:
    from metrics.models.dover.models import DOVER

    options = yaml.safe_load((checkout / "metrics/models/dover/dover.yml").read_text())
    with (
        mock.patch("torch.hub.load_state_dict_from_url", return_value={"model": {}}),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        torch.save(randomize_weights(DOVER(**options["model"]["args"]).state_dict()), directory / "dover.pth")
    return directory / "dover.pth"


def run_official_scripts(directory: Path, weights: dict[str, Path]) -> int:
    real_load, create_model = torch.load, open_clip.create_model_and_transforms
    with (
        mock.patch.dict(sys.modules, {"torch.utils.tensorboard": mock.MagicMock()}),
        mock.patch("torch.load", lambda path, **_: real_load(weights["dover" if "DOVER" in path else "inception"])),
        mock.patch("torch.hub.load_state_dict_from_url", return_value={"model": {}}),
        mock.patch("open_clip.create_model_and_transforms", lambda name, **_: create_model(name)),
        mock.patch("builtins.exit", sys.exit),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for script, model in OFFICIAL_RUNS:
            for name in (
                "output_dir",
                "data_dir",
                "dataset",
                "model",
                "task",
                "batch_size",
                "num_videos",
                "fail_on_cpu",
            ):
                if name in flags.FLAGS:
                    delattr(flags.FLAGS, name)
            if script == "pqa_dover":  # it fails on the other scripts' features directory
                os.rename(directory / "data/model/story_gen/set/features", directory / "features")  # noqa: PTH104
            sys.argv = [
                script,
                f"--data_dir={directory}",
                f"--output_dir={directory}/out",
                "--dataset=set",
                "--task=story_gen",
            ]
            sys.argv += [f"--model={model}", f"--num_videos={SAMPLE_COUNT if model == 'model' else 1}"]
            with contextlib.suppress(SystemExit):
                runpy.run_module(f"metrics.{script}", run_name="__main__")
            if model == "ground_truth":  # as the official README instructs
                target = directory / f"data/ground_truth/story_gen/set/features/{script}/embeddings_0.npz"
                (directory / f"out/ground_truth/story_gen/set/{script}/embeddings_0.npz").rename(target)
    assert len(list((directory / "out/model").rglob("result*.txt"))) >= 8
    return 1


def run_evaluation(directory: Path, weights: dict[str, Path]) -> int:
    options = {
        "backbones": [f"{name}={path}" for name, path in weights.items()],
        "samples": SAMPLE_COUNT,
        "use_cache": False,
    }
    report = evaluate_storybench(
        directory / "ours", directory / "data/model", task="story_gen", with_baselines=False, **options
    )
    write_report(report, directory / "report")
    return 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    args = parse_args_with_device(parser)  # both implementations select their device automatically
    sys.path.insert(0, str(args.checkout))
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as temporary_directory, warnings.catch_warnings(action="ignore"):
        directory = Path(temporary_directory)
        write_test_data(directory)
        weights = {
            "inception": write_weights("inception", directory),
            "clip": write_clip_weights(directory),
            "dover": write_dover_weights(args.checkout, directory),
        }
        candidates = {
            "official": lambda: run_official_scripts(directory, weights),
            "ours": lambda: run_evaluation(directory, weights),
        }
        times = measure_seconds_per_item(candidates, rounds=1, warm_up=())
    print_header("Samples", "Official", "Ours", "Ratio")
    print_row(
        f"{SAMPLE_COUNT} for each of {VIDEO_COUNT} videos of {FRAME_COUNT} frames",
        *(f"{seconds:.0f} s" for seconds in times.values()),
        f"{times['official'] / times['ours']:.1f}x",
    )


if __name__ == "__main__":
    main()
