"""Resumable uploads of a directory to the Hub. Repositories are private by default."""

import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import validate_repo_id

from mugen_story import __version__
from mugen_story.cards import CARD_FILE_NAME
from mugen_story.errors import MugenStoryError, wrap_parse_errors
from mugen_story.files import PathLike, check_empty_directory, finish_interrupted_move, stage_directory
from mugen_story.privacy import HUB_TOKEN_PATTERN, redact_directory

logger = logging.getLogger(__name__)

MAX_DIRECTORY_ENTRIES = 10_000  # the Hub's limit
_MAX_FILES_PER_COMMIT = 250  # the size of `upload_folder`'s first commit
_INITIAL_FILE_NAMES = {CARD_FILE_NAME, ".gitattributes"}  # the content of a new repository
_LOGIN_INSTRUCTIONS = "Run `hf auth login` or set HF_TOKEN, with write access, then run the same command again."
_RESUME_INSTRUCTIONS = "Run the same command again to upload the remaining files."


@dataclass(frozen=True)
class Destination:
    """The target repository and the options of an upload.

    Args:
        repo_id: "owner/name", or "name" for the token's account.
        private: Only False creates a public repository, or allows writing to one.
        overwrite: Replace the repository's files that differ. They remain in its history.
        dry_run: List the files without uploading them.
        out: Write the files to this new directory instead of uploading them.
        token: A Hub token with write access. Default: `HF_TOKEN` or the saved login.
        revision: The branch, which is created if necessary, or "refs/pr/N". Default: the main branch.
        create_pr: Open a pull request instead of committing to the branch.
        commit_message: The commit's summary. Default: one that names the library's version.
        commit_description: The commit's description.
    """

    repo_id: str
    private: bool | None = True
    overwrite: bool = False
    dry_run: bool = False
    out: PathLike | None = None
    token: str | bool | None = field(default=None, repr=False)
    revision: str | None = None
    create_pr: bool = False
    commit_message: str | None = None
    commit_description: str | None = None

    def __post_init__(self) -> None:
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError:
            raise MugenStoryError(
                f"{self.repo_id!r} is not a valid repo_id. Pass owner/name, in letters, digits, '-', '_' and '.'."
            ) from None
        if self.create_pr and self.revision not in (None, "main"):
            raise MugenStoryError(f"create_pr=True targets the main branch, got revision={self.revision!r}. Omit one.")

    def authenticate(self) -> "Destination":
        """Verify the token with the Hub.

        Returns:
            An equal destination whose `repo_id` includes the owner.

        Raises:
            MugenStoryError: If the token is missing or rejected, or the request fails.
        """
        if self.token is False or not (isinstance(self.token, str) or get_token()):
            raise MugenStoryError(
                f"Publishing {self.repo_id} requires a Hub token, and none is set. {_LOGIN_INSTRUCTIONS}"
            )
        with _wrap_upload_errors(self.repo_id):
            user = HfApi(token=self.token).whoami()["name"]
        return self if "/" in self.repo_id else replace(self, repo_id=f"{user}/{self.repo_id}")


class Artifact(NamedTuple):
    """The content of a repository.

    Args:
        repo_type: "model", "dataset" or "space".
        write: Called with an empty directory and the repository id. It creates the files, or calls `link_file`.
        delete_patterns: Glob patterns of remote files to delete, unless this upload contains them.
        index_files: The files that make the repository loadable, such as a manifest. An upload that needs several
            commits adds them in the last one.
    """

    repo_type: str
    write: Callable[[Path, str], None]
    delete_patterns: tuple[str, ...] = ()
    index_files: tuple[str, ...] = ()


class Publication(NamedTuple):
    """The result of an upload.

    Args:
        files: The size in bytes of each file, by relative path.
        url: The repository's URL, or None if nothing was uploaded.
        is_private: The repository's visibility. If nothing was uploaded, the requested one.
    """

    files: dict[str, int]
    url: str | None = None
    is_private: bool = True


def link_file(source: Path, target: Path) -> None:
    """Add a file to an artifact's directory as a symbolic link, or else a hard link, or else a copy.

    Windows allows symbolic links only in Developer Mode, and hard links only within a volume.

    Args:
        source: An existing file.
        target: The path of the link. Its parent directories are created.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    for create_link in (target.symlink_to, target.hardlink_to):
        with suppress(OSError):
            return create_link(source.resolve())
    with source.open("rb") as source_file, target.open("xb") as target_file:  # "x" never writes through a link
        shutil.copyfileobj(source_file, target_file)


def upload_artifact(artifact: Artifact, destination: Destination) -> Publication:
    """Upload an artifact without local paths. After an interruption, the same call uploads the remaining files.

    Args:
        artifact: The content.
        destination: The repository and the options.

    Returns:
        The list of files, and the repository's URL and visibility.

    Raises:
        MugenStoryError: If the card contains a token, a directory has too many entries, the repository has
            conflicting files or is unexpectedly public, or a request fails.
    """
    if destination.out is not None:
        finish_interrupted_move(Path(destination.out))
        check_empty_directory(Path(destination.out))
    elif not destination.dry_run:
        destination = destination.authenticate()
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:  # Windows cannot delete an open file
        directory = Path(temporary_directory)
        artifact.write(directory, destination.repo_id)
        card_path = directory / CARD_FILE_NAME
        if card_path.is_file() and HUB_TOKEN_PATTERN.search(card_path.read_text("utf-8")):
            raise MugenStoryError(f"{CARD_FILE_NAME} contains a string that looks like a token for the Hub. Remove it.")
        if artifact.repo_type != "space":  # a Space contains only this package's files
            with wrap_parse_errors(f"A JSON file for {destination.repo_id} is corrupted. Restore it or delete it."):
                redact_directory(directory)
        paths = {PurePosixPath(path.relative_to(directory).as_posix()): path for path in sorted(directory.rglob("*"))}
        _check_directory_sizes(paths)
        files = {str(name): path.stat().st_size for name, path in paths.items() if path.is_file()}
        if destination.out is None and not destination.dry_run:
            with _wrap_upload_errors(destination.repo_id):
                return _upload_directory(directory, files, artifact, destination)
        if destination.out is not None and not destination.dry_run:
            settings = {"publish": destination.repo_id, "files": files}
            with stage_directory(Path(destination.out), settings) as staging_directory:
                shutil.copytree(directory, staging_directory, dirs_exist_ok=True)
        return Publication(files, is_private=destination.private is not False)


def _check_directory_sizes(entries: Iterable[PurePosixPath]) -> None:
    for parent, entry_count in Counter(entry.parent for entry in entries).items():
        if entry_count > MAX_DIRECTORY_ENTRIES:
            raise MugenStoryError(
                f"The directory {parent} has {entry_count:,} entries, and the Hub allows {MAX_DIRECTORY_ENTRIES:,}. "
                "If it is an export, run `data export` again into a new directory, which creates subdirectories."
            )


def _upload_directory(
    directory: Path, files: dict[str, int], artifact: Artifact, destination: Destination
) -> Publication:
    api, repo_id, repo_type = HfApi(token=destination.token), destination.repo_id, artifact.repo_type
    sdk = "gradio" if repo_type == "space" else None
    is_private_requested = destination.private is not False
    url = api.create_repo(repo_id, repo_type=repo_type, private=is_private_requested, exist_ok=True, space_sdk=sdk)
    is_private = bool(api.repo_info(repo_id, repo_type=repo_type).private)
    if is_private_requested and not is_private:
        raise MugenStoryError(
            f"{repo_id} exists, and is public. Choose another name, or publish there with --public (private=False)."
        )
    if is_private and not is_private_requested:  # making it public would also expose its history
        logger.warning("%s exists, and stays private. Make it public in its settings on the Hub.", repo_id)
    if destination.revision and not destination.revision.startswith("refs/pr/"):
        api.create_branch(repo_id, branch=destination.revision, repo_type=repo_type, exist_ok=True)
    listing = api.list_repo_tree(repo_id, repo_type=repo_type, revision=destination.revision, recursive=True)
    remote_files = {entry.path: entry for entry in listing if isinstance(entry, RepoFile)}
    added_names = [name for name in files if not _is_same_file(directory / name, remote_files.get(name))]
    deleted_names = [
        name
        for name in remote_files
        if name not in files and any(fnmatchcase(name, pattern) for pattern in artifact.delete_patterns)
    ]
    # The files of an interrupted upload are identical, so they do not conflict.
    conflicting_names = [name for name in (*added_names, *deleted_names) if name in remote_files]
    if conflicting_names and not destination.overwrite and not remote_files.keys() <= _INITIAL_FILE_NAMES:
        raise MugenStoryError(
            f"{repo_id} has conflicting content: {conflicting_names[0]} would be replaced or removed. "
            "Choose another name, or pass --overwrite to `mugen-story publish`."
        )
    logger.info("Uploading to %s", url)
    _commit_changes(directory, artifact, destination, added_names=added_names, deleted_names=deleted_names)
    return Publication(files, str(url), is_private)


def _commit_changes(
    directory: Path, artifact: Artifact, destination: Destination, *, added_names: list[str], deleted_names: list[str]
) -> None:
    """Commit atomically if the changes fit in one commit. Otherwise, `index_files` are absent until the last commit."""
    api = HfApi(token=destination.token)
    options: dict[str, Any] = {
        "repo_id": destination.repo_id,
        "repo_type": artifact.repo_type,
        "revision": destination.revision,
        "create_pr": destination.create_pr,
        "commit_message": destination.commit_message or f"Publish with mugen-story {__version__}",
        "commit_description": destination.commit_description,
    }
    if len(added_names) > _MAX_FILES_PER_COMMIT:
        commit = api.upload_folder(  # its first commit contains the deletions
            folder_path=directory,
            ignore_patterns=list(artifact.index_files),
            delete_patterns=[*artifact.delete_patterns, *artifact.index_files] or None,
            **options,
        )
        if commit.pr_revision:
            options |= {"revision": commit.pr_revision, "create_pr": False}
        added_names, deleted_names = [name for name in artifact.index_files if (directory / name).is_file()], []
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationDelete(name) for name in deleted_names),
        *(CommitOperationAdd(name, directory / name) for name in added_names),
    ]
    if operations:
        api.create_commit(operations=operations, **options)


def _is_same_file(local: Path, remote: RepoFile | None) -> bool:
    if remote is None or local.stat().st_size != remote.size:
        return False
    if remote.xet_hash and not remote.lfs:  # a large file in a Xet V2 repository has no SHA-256
        import hf_xet

        return hf_xet.hash_files([str(local)])[0].hash == remote.xet_hash
    expected_digest = remote.lfs.sha256 if remote.lfs else remote.blob_id
    git_header = b"" if remote.lfs else b"blob %d\0" % remote.size
    digest = hashlib.new("sha256" if len(expected_digest) == 64 else "sha1", git_header)
    with local.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest() == expected_digest


@contextmanager
def _wrap_upload_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except MugenStoryError:
        raise
    except KeyboardInterrupt:
        logger.warning("The upload to %s was interrupted. %s", repo_id, _RESUME_INSTRUCTIONS)
        raise
    except Exception as error:  # the Hub client's errors have no common base class
        raise MugenStoryError(_describe_upload_error(error, repo_id)) from None


def _describe_upload_error(error: Exception, repo_id: str) -> str:
    def shorten(message: object) -> str:
        return " ".join(str(message).split())[:300].rstrip(".")

    if not isinstance(error, HfHubHTTPError):
        return (
            f"The upload to {repo_id} did not finish ({type(error).__name__}: {shorten(error)}). "
            f"Check the connection. {_RESUME_INSTRUCTIONS}"
        )
    status_code = error.response.status_code
    reason = f"HTTP {status_code}: {shorten(error.server_message or error.response.reason_phrase)}"
    if status_code == 401:
        return f"The Hub did not accept the token for {repo_id} ({reason}). {_LOGIN_INSTRUCTIONS}"
    if status_code == 402:
        return (
            f"The Hub requires a paid plan for {repo_id} ({reason}). A Gradio Space needs PRO, Team or Enterprise. "
            "Upgrade at https://huggingface.co/pricing, or write the files to a local directory with --out."
        )
    if status_code == 403:
        return (
            f"The Hub denied access to {repo_id} ({reason}). "
            "Check the owner's name and storage quota, and that the token has write access to this repository."
        )
    return f"The Hub rejected a request for {repo_id} ({reason}). {_RESUME_INSTRUCTIONS}"
