"""Measure the time and peak memory of a shell command, from a cold start in a separate process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

_OFFLINE_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int

    def format_cells(self) -> list[str]:
        return [f"{self.seconds:.1f}", f"{self.cpu_seconds:.1f}", f"{self.peak_bytes / 1e6:,.0f}"]


class CommandFailedError(Exception):
    """A measured command exited with a nonzero status."""


def _prepend_search_path(variable: str, directory: Path) -> dict[str, str]:
    return {variable: os.pathsep.join(filter(None, [str(directory), os.environ.get(variable)]))}


def measure_command(command: str, directory: Path) -> Cost:
    """Run `command` in `directory`, offline and with an empty Hugging Face cache.

    A child's peak memory starts at its parent's, so the calling process must not import large modules.
    """
    environment = os.environ | _OFFLINE_ENVIRONMENT | _prepend_search_path("PATH", Path(sys.executable).parent)
    environment |= _prepend_search_path("PYTHONPATH", Path(__file__).absolute().parents[1])
    with TemporaryDirectory() as cache_directory, TemporaryFile() as output:
        environment["HF_HOME"] = cache_directory
        start_time = time.perf_counter()
        with subprocess.Popen(
            command, shell=True, cwd=directory, env=environment, stdout=output, stderr=output
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            output.seek(0)
            raise CommandFailedError(
                f"The command failed in {directory}: {command}\n{output.read()[-2000:].decode(errors='replace')}"
            )
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_UNIT_BYTES)
