"""The `--device` option of the benchmarks that run models."""

import argparse
import os

import torch

from mugen_story.models.utils.devices import get_cpu_capabilities


def parse_args_with_device(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Add `--device` to `parser`, and return the parsed arguments, in which it is a `torch.device`.

    "cpu" also hides the GPUs from code that selects its device automatically, in this process and in its children.
    """
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default_device, help="default: cuda, if available")
    args = parser.parse_args()
    if args.device == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="", ACCELERATE_USE_CPU="true")
        torch.cuda.is_available = lambda: False  # the driver has already read the variable
    elif default_device == "cpu":
        parser.error("--device cuda requires a GPU, and torch finds none. Use --device cpu.")
    args.device = torch.device(args.device)
    return args


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpu_name = get_cpu_capabilities().get("cpu_name", "CPU")
    return f"{cpu_name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def synchronize_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
