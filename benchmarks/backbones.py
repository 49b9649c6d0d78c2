"""Compare our Inception, DOVER and I3D with the official code, at full size and with the same random weights.

python benchmarks/backbones.py STORYBENCH_CHECKOUT MUGEN_BASELINE_CHECKOUT

The official code needs timm, einops and absl-py. The script fails if an output differs.
"""

import argparse
import contextlib
import io
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import yaml
from device_options import parse_args_with_device
from timing import print_header, print_row

from mugen_story import PLAYERS, Episode, Level
from mugen_story.allocator import keep_freed_memory
from mugen_story.evaluation.backbones import load_backbone
from mugen_story.models.utils.devices import get_default_device

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.backbones import randomize_weights, write_weights


def render_game_video(frame_count: int, height: int, width: int) -> np.ndarray:
    level = Level.from_seed(0)
    episode = Episode.from_actions(level, next(iter(PLAYERS.values())).play(level))
    return np.resize(episode.render(max(height, width), 32)[:, :height, :width], (frame_count, height, width, 3))


def compare_outputs(
    name: str, run_reference: Callable[[], Any], run_backbone: Callable[[], np.ndarray], rounds: int
) -> None:
    seconds, outputs = {run_reference: [], run_backbone: []}, {}
    clock = time.perf_counter if get_default_device().type == "cuda" else time.process_time
    for run in [run_reference, run_backbone] * rounds:
        start_time = clock()
        with torch.no_grad():
            outputs[run] = torch.as_tensor(run()).cpu().numpy()  # the copy synchronizes the GPU
        seconds[run].append(clock() - start_time)
    difference = np.abs(outputs[run_backbone] - outputs[run_reference]).max() / np.abs(outputs[run_reference]).max()
    reference_seconds, backbone_seconds = map(min, seconds.values())
    print_row(
        name,
        f"{difference:.0e}",
        f"{reference_seconds:.3g}",
        f"{backbone_seconds:.3g}",
        f"{reference_seconds / backbone_seconds:.1f}x",
    )
    assert difference < 1e-4, name


def compare_inception(directory: Path, rounds: int) -> None:
    from metrics.models.pytorch_fid.inception import InceptionV3

    path, video = write_weights("inception", directory), render_game_video(16, 96, 160)
    with mock.patch(
        "torch.load", return_value=torch.load(path, weights_only=True)
    ):  # the reference hard-codes its path
        reference = InceptionV3().eval().to(get_default_device())
    backbone, pixels = load_backbone("inception", path), torch.from_numpy(video / np.float32(255)).movedim(3, 1)
    compare_outputs(
        "Inception, 16 frames",
        lambda: reference(pixels.to(backbone.device))[0].flatten(1),
        lambda: backbone.frames(video),
        rounds,
    )


def compare_i3d(directory: Path, rounds: int) -> None:
    from lib.models.fvd.pytorch_i3d import InceptionI3d

    reference, video = InceptionI3d(400).eval(), render_game_video(32, 256, 256)
    torch.save(randomize_weights(reference.state_dict()), directory / "i3d.pt")
    backbone, pixels = load_backbone("i3d", directory / "i3d.pt"), torch.from_numpy(video)[None]
    reference.to(backbone.device)
    compare_outputs(
        "I3D, 32 frames",
        lambda: reference(reference.preprocess(pixels, (224, 224)).to(backbone.device))[0],
        lambda: backbone.video(video),
        rounds,
    )


def compare_dover(checkout: Path, directory: Path, rounds: int) -> None:
    from metrics.models.dover import datasets
    from metrics.models.dover.models import DOVER
    from torchvision.transforms import Resize

    options = yaml.safe_load((checkout / "metrics/models/dover/dover.yml").read_text())
    (directory / "raw").mkdir()
    (directory / "raw/video.npz").touch()
    no_download = mock.patch("torch.hub.load_state_dict_from_url", return_value={"model": {}})
    with no_download, contextlib.redirect_stdout(io.StringIO()):
        network = DOVER(**options["model"]["args"])
        views = datasets.ViewDecompositionDataset(
            options["data"]["val-l1080p"]["args"] | {"data_prefix": directory / "raw"}
        )
    torch.save(randomize_weights(network.state_dict()), directory / "dover.pth")
    backbone = load_backbone("dover", directory / "dover.pth")
    network.to(backbone.device)

    def run_reference() -> list[float]:
        item = views[0]
        clips = {
            name: item[name].unflatten(1, (-1, 32)).movedim(1, 0).to(backbone.device)
            for name in ("aesthetic", "technical")
        }
        return [float(scores.mean()) for scores in network(clips)]

    def sample_fake_integers(high: int, size: Any) -> np.ndarray:
        """Replace the random offsets in both implementations. They are equal across clips, and differ by fragment."""
        fragments = np.add.outer(np.arange(7), np.arange(7))
        return (high - 1 - (0 * np.arange(size) if isinstance(size, int) else fragments)) % high

    def sample_fake_tensor(high: int, size: Any) -> torch.Tensor:
        return torch.from_numpy(sample_fake_integers(high, size))[..., None].expand(size)

    for shape in ((40, 96, 160), (230, 288, 352)):
        video = render_game_video(*shape)
        np.savez(directory / "raw/video.npz", video=video)
        with (
            mock.patch("numpy.random.default_rng", return_value=SimpleNamespace(integers=sample_fake_integers)),
            mock.patch("numpy.random.randint", lambda _, high, size: sample_fake_integers(high, size)),
            mock.patch("torch.randint", sample_fake_tensor),
            # torchvision's default when the paper was written
            mock.patch.object(datasets, "get_resize_function", return_value=Resize((224, 224), antialias=False)),
        ):
            name = "DOVER, {} frames of {}x{}".format(*shape)
            compare_outputs(name, run_reference, lambda video=video: backbone.quality(video), rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("storybench", type=Path)
    parser.add_argument("mugen", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parse_args_with_device(parser)
    sys.path[:0] = [str(arguments.storybench), str(arguments.mugen)]
    keep_freed_memory()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # the results must agree to 1e-4
    unit = "s" if arguments.device.type == "cuda" else "CPU s"
    print_header("Backbone and input", "Largest difference, relative", f"Official, {unit}", f"Ours, {unit}", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        compare_inception(Path(directory), arguments.rounds)
        compare_i3d(Path(directory), arguments.rounds)
        compare_dover(arguments.storybench, Path(directory), arguments.rounds)


if __name__ == "__main__":
    main()
