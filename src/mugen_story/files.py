"""Atomic writes of files and directories, directory locks, and checks that protect existing files."""

import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mugen_story import ranks
from mugen_story.errors import MugenStoryError
from mugen_story.file_names import list_paths

PathLike = str | os.PathLike[str]
STAGING_DIRECTORY_NAME = ".partial"
LOCK_FILE_NAME = ".lock"
_SETTINGS_FILE_NAME = ".plan.json"
_COMPLETION_FILE_NAME = ".complete"
_DISCARDED_DIRECTORY_NAME = f"{STAGING_DIRECTORY_NAME}.done"
_IS_WINDOWS = sys.platform == "win32"
_TEMPORARY_PATTERNS = (f"{STAGING_DIRECTORY_NAME}*", LOCK_FILE_NAME, ".*.tmp")


def is_hub_id(path: PathLike) -> bool:
    """Return whether `path` should be resolved on the Hub.

    Args:
        path: A local path or a repository id.

    Returns:
        True for a string "owner/name", unless "owner" exists locally, which suggests a mistyped path.
    """
    return isinstance(path, str) and bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path)) and not Path(path).parent.exists()


def check_new_file(path: Path, overwrite: bool) -> None:
    """Raise `MugenStoryError` if an output path is a directory, or a file that must not be replaced.

    Args:
        path: The output file.
        overwrite: Whether an existing file may be replaced.
    """
    if path.is_dir():
        raise MugenStoryError(f"{path} is a directory. Pass the path of a file.")
    if path.exists() and not overwrite:
        raise MugenStoryError(f"{path} exists. Choose another name, or pass --overwrite.")


def check_empty_directory(directory: Path) -> None:
    """Raise `MugenStoryError` unless an output directory is empty or does not exist.

    Args:
        directory: The output directory. This module's temporary files and macOS metadata in it are ignored.
    """
    if directory.is_file():
        raise MugenStoryError(f"The output directory {directory} is a file. Pass a new or empty directory.")
    for entry in list_paths(directory):
        if not any(entry.match(pattern) for pattern in _TEMPORARY_PATTERNS):
            raise MugenStoryError(
                f"The output directory {directory} is not empty: it contains {entry.name}. "
                "Pass a new or empty directory."
            )


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Write a file under a temporary name, and rename it if the block succeeds.

    Args:
        path: The final path. Its parent directories are created, and an existing file is replaced.

    Yields:
        The temporary path, in the same directory.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is random because process ids are not unique across machines.
    temporary_path = path.with_name(f".{path.name}.{secrets.randbelow(10**12)}.tmp")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a binary file atomically.

    Args:
        path: As in `write_atomically`.
        content: The content of the file.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    """Write an indented JSON file atomically.

    Args:
        path: As in `write_atomically`.
        content: A JSON-serializable value.
    """
    write_bytes(path, json.dumps(content, indent=1).encode() + b"\n")


def lock_directory(directory: Path, initialize: Callable[[], Any]) -> AbstractContextManager[None]:
    """Lock a directory for writing, without waiting. The main process holds the lock for all ranks.

    Args:
        directory: The output directory.
        initialize: Validates the directory and records its owner. The main process calls it while holding the lock,
            so no other command can invalidate its checks.

    Returns:
        A context manager, which raises `MugenStoryError` on entry if another command holds the lock.
    """

    @contextmanager
    def lock_and_initialize() -> Iterator[None]:
        with _hold_lock(directory):
            initialize()
            yield

    return _enter_on_main_process(lock_and_initialize(), directory)


@contextmanager
def stage_directory(directory: Path, settings: dict[str, Any]) -> Iterator[Path]:
    """Build a directory's content in a hidden subdirectory, and move it up if the block succeeds.

    An interrupted build keeps its files, and the next call with equal `settings` resumes it. In a single process, a
    `MugenStoryError` from the block deletes them.

    Args:
        directory: A new or empty directory, or one with an interrupted build.
        settings: JSON values that identify the build.

    Yields:
        The staging directory, on every rank.
    """
    staging_directory = directory / STAGING_DIRECTORY_NAME
    with _enter_on_main_process(_manage_staging_directory(directory, settings), staging_directory):
        yield staging_directory


def finish_interrupted_move(directory: Path) -> None:
    """Finish a `stage_directory` build that was complete when it was interrupted. Otherwise, move nothing.

    Args:
        directory: The output directory. It need not exist.
    """

    def finish_move() -> None:
        if (directory / STAGING_DIRECTORY_NAME / _COMPLETION_FILE_NAME).exists():
            with _hold_lock(directory / STAGING_DIRECTORY_NAME):
                _move_staged_files(directory)
            _remove_staging_directory(directory)
        shutil.rmtree(directory / _DISCARDED_DIRECTORY_NAME, ignore_errors=True)

    ranks.run_on_main_process(finish_move)


@contextmanager
def _manage_staging_directory(directory: Path, settings: dict[str, Any]) -> Iterator[None]:
    check_empty_directory(directory)
    directory_existed = directory.exists()
    staging_directory = directory / STAGING_DIRECTORY_NAME
    settings_path = staging_directory / _SETTINGS_FILE_NAME
    with ExitStack() as lock:
        lock.enter_context(_hold_lock(staging_directory))
        if settings_path.exists() and json.loads(settings_path.read_bytes()) != settings:
            raise MugenStoryError(
                f"{directory} contains an unfinished build with other settings or input. "
                "Run its command again to finish it, or delete the directory."
            )
        try:
            check_empty_directory(directory)  # another command may have finished since the first check
            write_json(settings_path, settings)
            yield
        except MugenStoryError:
            if ranks.get_world_size() == 1:  # other ranks could still be writing
                if _IS_WINDOWS:  # it cannot rename a directory that contains an open file
                    lock.close()
                _remove_staging_directory(directory)
                if not directory_existed and not any(directory.iterdir()):
                    directory.rmdir()
            raise
        (staging_directory / _COMPLETION_FILE_NAME).touch()
        _move_staged_files(directory)
    _remove_staging_directory(directory)


def _move_staged_files(directory: Path) -> None:
    entries = (directory / STAGING_DIRECTORY_NAME).glob("[!.]*")
    # Readers open the card or the manifest first, so these are moved last.
    for entry in sorted(entries, key=lambda entry: entry.suffix in (".md", ".json")):
        entry.replace(directory / entry.name)


def _remove_staging_directory(directory: Path) -> None:
    """Rename it before deleting it, since a partly deleted one would be mistaken for an interrupted build."""
    discarded_directory = directory / _DISCARDED_DIRECTORY_NAME
    shutil.rmtree(discarded_directory, ignore_errors=True)
    with suppress(FileNotFoundError):
        (directory / STAGING_DIRECTORY_NAME).replace(discarded_directory)
    shutil.rmtree(discarded_directory, ignore_errors=True)


@contextmanager
def _hold_lock(directory: Path) -> Iterator[None]:
    try:
        lock = FileLock(directory / LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout:
        output_directory = directory.parent if directory.name == STAGING_DIRECTORY_NAME else directory
        raise MugenStoryError(
            f"Another command is writing to {output_directory}. Wait for it, or choose a new directory."
        ) from None
    with lock:
        for temporary_path in directory.rglob(".*.[0-9]*.tmp"):  # from a process killed in `write_atomically`
            temporary_path.unlink()
        yield


@contextmanager
def _enter_on_main_process(context: AbstractContextManager[None], locked_directory: Path) -> Iterator[None]:
    """Hold `context` on the main process while all ranks run the block. Every rank must see its lock file."""
    with ExitStack() as stack:
        ranks.run_on_main_process(lambda: stack.enter_context(context))
        is_lock_visible = ranks.is_main_process() or any(locked_directory.glob(f"{LOCK_FILE_NAME}*"))
        if not all(ranks.all_gather_object(is_lock_visible)):
            raise MugenStoryError(
                f"Not every process sees {locked_directory}. Write to a file system that all machines share."
            )
        yield
        ranks.run_on_main_process(stack.close)
