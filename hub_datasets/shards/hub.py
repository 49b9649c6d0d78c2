"""Reading one commit of a dataset repository through the Hub cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from mugen_story.errors import MugenStoryError

from .manifest import MANIFEST_FILE_NAME

HUB_PREFIX = "hf://datasets/"
Token = str | bool | None


class HubLocation(str):
    """The string `hf://datasets/<repo_id>@<commit>`, with the access token as an attribute that is never printed."""

    token: Token = None

    @classmethod
    def resolve(cls, repo_id: str, revision: str | None, token: Token) -> Self:
        """Pin a revision to its commit. Offline, that is the commit which was last read.

        Args:
            repo_id: The dataset repository.
            revision: A branch, tag or commit, or None for the main branch.
            token: An access token, or None for the stored one.

        Returns:
            The location.
        """
        from huggingface_hub import hf_hub_download

        at_revision = f" at revision {revision!r}" if revision else ""
        with _wrap_hub_errors(f"{repo_id} is not a local directory, and reading it from the Hub{at_revision}"):
            path = hf_hub_download(repo_id, MANIFEST_FILE_NAME, repo_type="dataset", revision=revision, token=token)
        location = cls(f"{HUB_PREFIX}{repo_id}@{Path(path).parent.name}")
        location.token = token
        return location

    @property
    def repo_id(self) -> str:
        """The dataset repository."""
        return self.removeprefix(HUB_PREFIX).partition("@")[0]

    @property
    def commit(self) -> str:
        """The commit hash."""
        return self.partition("@")[2]

    def download_file(self, name: str, force_download: bool = False) -> Path:
        """Return the path of a file in the Hub cache. A cached file needs no request.

        Args:
            name: The file's path in the repository.
            force_download: Whether to replace the cached copy.
        """
        from huggingface_hub import hf_hub_download

        with _wrap_hub_errors(f"Downloading {name} from {self}"):
            path = hf_hub_download(
                self.repo_id,
                name,
                repo_type="dataset",
                revision=self.commit,
                token=self.token,
                force_download=force_download,
            )
        return Path(path)

    def download_snapshot(self, pattern: str) -> Path:
        """Return the commit's directory in the Hub cache.

        Args:
            pattern: The glob pattern of the files to download into it.
        """
        from huggingface_hub import snapshot_download

        with _wrap_hub_errors(f"Downloading {pattern} from {self}"):
            path = snapshot_download(
                self.repo_id, repo_type="dataset", revision=self.commit, token=self.token, allow_patterns=pattern
            )
        return Path(path)

    def is_cached(self, name: str) -> bool:
        """Return whether a file is in the Hub cache.

        Args:
            name: The file's path in the repository.
        """
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(self.repo_id, name, revision=self.commit, repo_type="dataset"), str)

    def get_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each top-level entry by name."""
        from huggingface_hub import HfApi

        with _wrap_hub_errors(f"Listing the files of {self}"):
            entries = HfApi(token=self.token).list_repo_tree(self.repo_id, repo_type="dataset", revision=self.commit)
            return {entry.path: getattr(entry, "size", 0) for entry in entries}


def parse_hub_location(location: str) -> HubLocation | None:
    """Interpret the `location` of a dataset.

    Args:
        location: A local directory, a `HubLocation`, or its string.

    Returns:
        The Hub location, or None for a local directory.
    """
    if isinstance(location, HubLocation):
        return location
    return HubLocation(location) if location.startswith(HUB_PREFIX) else None


@contextmanager
def _wrap_hub_errors(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub client's errors have no common base
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise MugenStoryError(
            f"{action} failed ({cause}). Check the name, the connection, and `hf auth login`."
        ) from None
