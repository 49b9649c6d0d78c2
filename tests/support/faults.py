"""Run a CLI command in a subprocess, and inject a signal or a write failure at a chosen point."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# Imports take most of a tiny command's time, so subprocesses are forked from a server that has already done them.
_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED_MODULES = (
    "cli.main",
    "training.run",
    "training.rl.ppo",
    "evaluation.protocols.mugen",
    "evaluation.protocols.page",
)
_CONTEXT.set_forkserver_preload(["pytest", "webdataset", *(f"mugen_story.{name}" for name in _PRELOADED_MODULES)])
_FILE_CHANGE_EVENTS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.utime"}


@dataclass
class ProcessResult:
    exit_code: int
    stderr: str
    seconds: float
    change_count: int  # file system changes under the watched directory


def _run_command(arguments, *, watched_prefix, stderr, change_count, signal_at_change, signal_number, max_file_bytes):
    from mugen_story.cli.main import main

    def count_change(event, event_arguments):
        is_write = event == "open" and event_arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (is_write or event in _FILE_CHANGE_EVENTS):
            return
        path = str(event_arguments[0])
        if path.startswith(watched_prefix) or not Path(path).is_absolute():
            change_count.value += 1
            if change_count.value == signal_at_change:
                os.kill(os.getpid(), signal_number)

    sys.argv = ["mugen-story", *map(str, arguments)]
    os.dup2(stderr.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if max_file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.addaudithook(count_change)
    main()


class CliProcess:
    """A running command.

    It receives `signal_number` just before its `signal_at_change`-th change under `watched_directory`, counted from 1.
    A write beyond `max_file_bytes` fails.
    """

    def __init__(
        self,
        arguments,
        watched_directory: Path,
        *,
        signal_at_change=None,
        signal_number=signal.SIGKILL,
        max_file_bytes=None,
    ):
        self.change_count = _CONTEXT.RawValue("i")
        self.stderr_reader, stderr_writer = _CONTEXT.Pipe(duplex=False)
        options = {
            "watched_prefix": str(watched_directory),
            "stderr": stderr_writer,
            "change_count": self.change_count,
            "signal_at_change": signal_at_change,
            "signal_number": signal_number,
            "max_file_bytes": max_file_bytes,
        }
        self.process = _CONTEXT.Process(target=_run_command, args=(arguments,), kwargs=options)
        self.process.start()
        self.start_time = time.monotonic()
        stderr_writer.close()

    def wait(self, kill_after=None):
        """Wait for the command to exit, or kill it after `kill_after` seconds."""
        if kill_after is not None:
            self.process.join(kill_after)
            self.process.kill()
        with open(self.stderr_reader.fileno(), closefd=False) as file:
            stderr = file.read()
        self.process.join()
        return ProcessResult(self.process.exitcode, stderr, time.monotonic() - self.start_time, self.change_count.value)
