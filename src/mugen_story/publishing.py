"""Publishing of datasets, models, metrics and Spaces to the Hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mugen_story import space_export
from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import PathLike
from mugen_story.uploads import Artifact, Destination, Publication, upload_artifact

# The starters that each app loads.
SPACE_STARTERS = {"demo": ("generator", "story", "retriever")}


def publish_dataset(path: PathLike, repo_id: str, **options: Any) -> Publication:
    """Verify a dataset against its manifest, and upload it.

    Args:
        path: A directory that a `data` command wrote, or its Hub id.
        repo_id: "owner/name", or "name" for the token's account.
        **options: Fields of `uploads.Destination`, such as `private` and `dry_run`.

    Returns:
        The list of files, and the repository's URL and visibility.
    """
    from mugen_story.hub_datasets.shards.publishing import create_dataset_artifact

    destination = Destination(repo_id, **options)
    return upload_artifact(create_dataset_artifact(path), destination)


def publish_model(
    path: PathLike, repo_id: str, reports: Sequence[PathLike] = (), entrant: str | None = None, **options: Any
) -> Publication:
    """Upload a model or pipeline with its code and card, and without checkpoints or samples.

    Args:
        path: The directory or Hub id of a model or pipeline, or the name of a starter.
        repo_id: "owner/name", or "name" for the token's account.
        reports: JSON reports from `evaluate` on this model, whose scores are added to the card.
        entrant: The model's name in the reports, if they score several systems.
        **options: Fields of `uploads.Destination`, such as `private` and `dry_run`.

    Returns:
        The list of files, and the repository's URL and visibility.
    """
    destination = Destination(repo_id, **options)
    if entrant is not None and not reports:
        raise MugenStoryError(f"--entrant {entrant!r} selects a system in a report, so it requires --report.")
    from mugen_story.evaluation.protocols.model_index import load_eval_results
    from mugen_story.models.publishing import create_model_artifact

    artifact = create_model_artifact(
        path, lambda model: [load_eval_results(Path(report), model, entrant) for report in reports]
    )
    return upload_artifact(artifact, destination)


def publish_metric(name: str, repo_id: str, **options: Any) -> Publication:
    """Upload a metric as a Space, which `evaluate.load` can also load.

    Args:
        name: The name of a metric module, such as "fvd".
        repo_id: "owner/name", or "name" for the token's account.
        **options: Fields of `uploads.Destination`, such as `private` and `dry_run`.

    Returns:
        The list of files, and the repository's URL and visibility.
    """
    from mugen_story.evaluation.metrics.publishing import create_metric_artifact

    destination = Destination(repo_id, **options)
    return upload_artifact(create_metric_artifact(name, repo_id), destination)


def publish_space(name: str, repo_id: str, **options: Any) -> Publication:
    """Upload an app as a self-contained Space, with the starters that it loads.

    Args:
        name: A key of `SPACE_STARTERS`.
        repo_id: "owner/name", or "name" for the token's account.
        **options: Fields of `uploads.Destination`, such as `private` and `dry_run`.

    Returns:
        The list of files, and the repository's URL and visibility.
    """
    check_choice("Space", name, SPACE_STARTERS)
    destination = Destination(repo_id, **options)

    def write_files(directory: Path, repo_id: str) -> None:
        app_directory = space_export.get_subpackage_directory("spaces") / name
        space_export.write_space(app_directory, directory, SPACE_STARTERS[name])

    return upload_artifact(
        Artifact("space", write_files, space_export.DELETE_PATTERNS, space_export.INDEX_FILES), destination
    )
