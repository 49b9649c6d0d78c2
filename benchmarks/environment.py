"""Compare environment steps per second with the original C++ engine: 64 px observations, random actions, one thread."""

import argparse
import ctypes
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import measure_seconds_per_item, print_header, print_row

import mugen_story as ms

STEP_COUNT = 8192


def load_original_engine(checkout: Path) -> ctypes.CDLL:
    """Load the library that the checkout's Makefile built. Its Python wrapper would need MPI and TensorFlow 1."""
    os.environ["COINRUN_RESOURCES_PATH"] = str(checkout / "coinrun/assets")
    engine = ctypes.CDLL(str(checkout / "coinrun/.build-release/coinrun_cpp.so"))
    settings, rewards = (
        np.int32([0, 1, 0, -1, 0, 1000]),
        np.float32([0.15, 0, 0, 5, 0, 0, 0]),
    )  # the original's defaults
    engine.initialize_args(settings.ctypes, rewards.ctypes)
    engine.init(1)
    return engine


def create_original_runner(engine: ctypes.CDLL, actions: np.ndarray) -> Callable[[], int]:
    env_count = actions.shape[1]
    handle = engine.vec_create(env_count, 0, ctypes.c_bool(False), ctypes.c_float(5.5))
    outputs = [np.zeros((env_count, 64, 64, 3), np.uint8), *(np.zeros(env_count, np.float32) for _ in range(5))]
    pointers = [output.ctypes for output in outputs]

    def run_steps() -> int:
        for row in actions:
            engine.vec_step_async_discrete(handle, row.ctypes)
            engine.vec_wait(handle, *pointers)
        return actions.size

    return run_steps


def create_runner(actions: np.ndarray) -> Callable[[], int]:
    is_single_env = actions.shape[1] == 1
    env = ms.MugenEnv() if is_single_env else ms.MugenVectorEnv(actions.shape[1])
    env.reset(seed=0)

    def run_steps() -> int:
        for action in actions[:, 0].tolist() if is_single_env else actions:
            _, _, terminated, truncated, _ = env.step(action)
            if is_single_env and (terminated or truncated):
                env.reset()
        return actions.size

    return run_steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a built checkout of mugen-org/MUGEN_coinrun")
    engine = load_original_engine(parser.parse_args().checkout)
    print_header("Games", "Original", "Ours")
    for env_count in (1, 32, 256):
        actions = np.random.default_rng(0).integers(7, size=(STEP_COUNT // env_count, env_count), dtype=np.int32)
        original_seconds, our_seconds = measure_seconds_per_item(
            {"original": create_original_runner(engine, actions), "ours": create_runner(actions)}
        ).values()
        print_row(
            str(env_count),
            f"{1 / original_seconds:,.0f} steps/s",
            f"{1 / our_seconds:,.0f} steps/s, {original_seconds / our_seconds:.1f}x",
        )
    engine.coinrun_shutdown()


if __name__ == "__main__":
    main()
