"""Measure the cost of OpenMP's spin-waiting when all of torch's threads have to share one core. Linux only."""

import os
import subprocess
import sys
import time
from pathlib import Path

from timing import print_header, print_row

from mugen_story.allocator import keep_freed_memory
from mugen_story.cli.main import GOMP_SPIN_COUNT


def time_three_clips(use_single_core: bool) -> float:
    import mugen_story as ms

    keep_freed_memory()
    pipe = ms.MugenPipeline.from_pretrained(ms.starter("generator"))
    pipe(text="Mugen jumps", progress=False)  # starts the thread pool
    for thread in Path("/proc/self/task").iterdir() if use_single_core else ():
        os.sched_setaffinity(int(thread.name), {0})
    start_time = time.perf_counter()
    pipe(text=["Mugen walks to the right"] * 3, seed=0, progress=False)
    return time.perf_counter() - start_time


def measure_in_subprocess(mode: str, environment: dict[str, str]) -> str:
    command = [sys.executable, __file__, mode]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout.strip()


if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"{time_three_clips(sys.argv[1] == 'single'):.2f} s")
    else:
        print_header("Three clips", "Free cores", "One core for all threads")
        for name, environment in (
            ("OpenMP's default", {}),
            (f"`GOMP_SPINCOUNT={GOMP_SPIN_COUNT}`", {"GOMP_SPINCOUNT": GOMP_SPIN_COUNT}),
        ):
            print_row(name, measure_in_subprocess("free", environment), measure_in_subprocess("single", environment))
