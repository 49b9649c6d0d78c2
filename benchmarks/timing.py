"""Timing of several implementations, and Markdown tables. Runs are interleaved, so load spikes affect all alike."""

import time
from collections.abc import Callable, Collection
from statistics import median


def measure_seconds_per_item(
    candidates: dict[str, Callable[[], int]], rounds: int = 7, warm_up: Collection[str] | None = None
) -> dict[str, float]:
    """Return the median seconds per item of each candidate.

    Args:
        candidates: Functions by name. Each returns the number of items that it processed.
        rounds: The number of timed calls of each function.
        warm_up: The names of the functions that are first called untimed. Defaults to all.
    """
    for name in candidates if warm_up is None else warm_up:
        candidates[name]()
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(rounds):
        for name, run in candidates.items():
            start_time = time.perf_counter()
            item_count = run()
            times[name].append((time.perf_counter() - start_time) / item_count)
    return {name: median(values) for name, values in times.items()}


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
