"""Progress bars, and ordered parallel maps over threads and ranks."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice
from threading import Event
from typing import Any, TypeVar

from tqdm.auto import tqdm

from mugen_story import ranks
from mugen_story.errors import check_count

Job = TypeVar("Job")
Result = TypeVar("Result")
_ROWS_PER_GATHER = 32  # per rank


def create_progress_bar(
    description: str, total: int | None, unit: str = "clip", iterable: Iterable[Any] | None = None, enabled: bool = True
) -> tqdm:
    """Create a progress bar that appears after one second, and only on the main process.

    Args:
        description: The label.
        total: The number of items, or None if it is unknown.
        unit: The name of one item.
        iterable: Items that advance the bar as it is iterated. Without them, call its `update` method.
        enabled: False hides the bar.

    Returns:
        The bar.
    """
    return tqdm(
        iterable,
        desc=description,
        total=total,
        unit=unit,
        delay=1,
        mininterval=0.5,
        dynamic_ncols=True,
        disable=not (enabled and ranks.is_main_process()),
    )


def advance_progress_bar(bar: tqdm, local_count: int) -> None:
    """Advance a bar for all ranks, assuming that they progress at the same rate.

    Args:
        bar: A bar whose total covers all ranks. It never exceeds that total.
        local_count: The number of items that this rank has completed since the previous call.
    """
    step = local_count * ranks.get_world_size()
    bar.update(step if bar.total is None else min(step, bar.total - bar.n))


def resolve_worker_count(workers: int | None) -> int:
    """Validate a number of worker threads, or choose the default.

    Args:
        workers: From 1 to 256. None selects the CPU count divided among this machine's ranks, at most 16.

    Returns:
        The number of threads for this process.
    """
    if workers is None:
        cpus_per_rank = (os.cpu_count() or 1) // ranks.get_local_world_size()
        return min(max(cpus_per_rank, 1), 16)
    check_count("workers", workers, 1, 256)
    return workers


def map_rows(function: Callable[[int], Result], row_count: int, description: str) -> Iterator[Result]:
    """Apply a function to each row index. Rows are assigned to ranks round-robin.

    Args:
        function: Maps a row index to a value that `ranks.all_gather_object` accepts.
        row_count: The number of rows.
        description: The label of the progress bar.

    Yields:
        The results of all rows in order, on every rank.
    """
    rank, world_size = ranks.get_rank(), ranks.get_world_size()
    chunk_size = _ROWS_PER_GATHER * world_size
    with create_progress_bar(description, row_count, "row") as bar:
        for start in range(0, row_count, chunk_size):
            results = []
            for row_index in range(start + rank, min(start + chunk_size, row_count), world_size):
                results.append(function(row_index))
                advance_progress_bar(bar, 1)
            yield from _gather_round_robin(results)


def run_jobs(
    function: Callable[[Job], Generator[int, None, Result]], jobs: Iterable[Job], workers: int, bar: tqdm
) -> list[Result]:
    """Run jobs on a thread pool. Jobs are assigned to ranks round-robin.

    Threads are sufficient because the game engine, the renderer, zlib and FFmpeg release the GIL.

    Args:
        function: A generator function that yields progress increments and returns the job's result. It is canceled at
            its next `yield` after another job's exception or a `KeyboardInterrupt` reaches the calling thread.
        jobs: Consumed at most `2 * workers` jobs ahead, which bounds memory use.
        workers: The number of threads on each rank.
        bar: Receives the progress increments.

    Returns:
        The results of all jobs in order, on every rank.
    """
    stop_event = Event()

    def run_job(job: Job) -> Result:
        increments = function(job)
        try:
            while not stop_event.is_set():
                advance_progress_bar(bar, next(increments))
        except StopIteration as stop:
            return stop.value
        raise CancelledError

    pending: deque[Future[Result]] = deque()
    results = []
    with ThreadPoolExecutor(workers) as pool:
        try:
            for job in islice(jobs, ranks.get_rank(), None, ranks.get_world_size()):
                pending.append(pool.submit(copy_context().run, run_job, job))
                if len(pending) >= 2 * workers:
                    results.append(pending.popleft().result())
            results += [future.result() for future in pending]
        finally:
            stop_event.set()
    return _gather_round_robin(results)


def _gather_round_robin(local_results: list[Result]) -> list[Result]:
    results_by_rank = ranks.all_gather_object(local_results)
    world_size, result_count = len(results_by_rank), sum(map(len, results_by_rank))
    return [results_by_rank[index % world_size][index // world_size] for index in range(result_count)]
