"""`ShardFolder`, the public handle of a stored dataset."""

from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike

from .hub import Token
from .reader import ShardReader


class ShardFolder(ShardReader):
    """A stored dataset that can be read and published. Create one with `ShardFolder.open(path)`."""

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Verify the dataset and upload it to the Hugging Face Hub.

        Args:
            repo_id: The dataset repository, such as "me/clips".
            **options: Fields of `Destination`, such as `dry_run`. The repository is private unless `private=False`,
                and `overwrite` defaults to True.

        Returns:
            The repository's URL, or `repo_id` for a dry run.
        """
        # Imported here, so that reading a local dataset does not import the Hub client or the game engine.
        from mugen_story.uploads import Destination, upload_artifact

        from .publishing import create_dataset_artifact

        destination = Destination(repo_id, overwrite=options.pop("overwrite", True), **options)
        artifact = create_dataset_artifact(self)
        return upload_artifact(artifact, destination).url or repo_id


def open_dataset(path: PathLike | ShardFolder, revision: str | None = None, token: Token = None) -> ShardFolder:
    """Open a dataset, unless it is already open.

    Args:
        path: A directory, a Hub id, or an open dataset.
        revision, token: As for `ShardFolder.open`.

    Returns:
        The dataset.
    """
    if not isinstance(path, ShardFolder):
        return ShardFolder.open(path, revision, token)
    if revision is not None or token is not None:
        raise MugenStoryError("path is an open ShardFolder. Pass revision and token to ShardFolder.open instead.")
    return path
