"""The `mugen-story publish` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.filesize import decimal
from typer import Argument, Option, Typer

import mugen_story as ms

from . import options

if TYPE_CHECKING:
    from mugen_story.uploads import Publication

app = Typer(no_args_is_help=True, help="Upload a dataset, model, metric or Space to the Hub, private by default.")

Repository = Annotated[str, Argument(help="Repository id: owner/name, or a name in your account.", metavar="REPO")]
Public = Annotated[bool, Option("--public", help="Create or write to a public repository. Default: private.")]
DryRun = Annotated[bool, Option("--dry-run", help="List the files without uploading them.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace existing files. They remain in the repository's history.")
]
Out = Annotated[Path | None, Option(help="Write the files to this new directory instead of uploading them.")]


@app.command()
def dataset(
    data: options.Dataset,
    repo: Repository,
    public: Public = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    out: Out = None,
) -> None:
    """Verify a dataset against its manifest, and publish it."""
    _run_publisher(ms.publish_dataset, data, repo, public=public, dry_run=dry_run, overwrite=overwrite, out=out)


@app.command()
def model(
    model: Annotated[str, Argument(help="Directory or Hub id of a trained or converted model, or a starter's name.")],
    repo: Repository,
    report: Annotated[
        list[Path] | None, Option(help="JSON report from `evaluate`, whose scores are added to the card. Repeatable.")
    ] = None,
    entrant: Annotated[str | None, Option(help="Name of the model in a report that scores several systems.")] = None,
    public: Public = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    out: Out = None,
) -> None:
    """Publish a model or pipeline with its code and card, and without checkpoints or samples."""
    _run_publisher(
        ms.publish_model,
        model,
        repo,
        public=public,
        dry_run=dry_run,
        overwrite=overwrite,
        out=out,
        reports=report or (),
        entrant=entrant,
    )


@app.command()
def metric(
    name: Annotated[str, Argument(help="Metric name, such as fvd or captioning.")],
    repo: Repository,
    public: Public = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    out: Out = None,
) -> None:
    """Publish a metric as a Space, which `evaluate.load` can also load."""
    _run_publisher(ms.publish_metric, name, repo, public=public, dry_run=dry_run, overwrite=overwrite, out=out)


@app.command()
def space(
    name: Annotated[str, Argument(help="App name: demo.")],
    repo: Repository,
    public: Public = False,
    dry_run: DryRun = False,
    overwrite: Overwrite = False,
    out: Out = None,
) -> None:
    """Publish the demo as a self-contained Space that uses the starters."""
    _run_publisher(ms.publish_space, name, repo, public=public, dry_run=dry_run, overwrite=overwrite, out=out)


def _run_publisher(
    publish: Callable[..., "Publication"],
    source: str,
    repo: str,
    *,
    public: bool,
    dry_run: bool,
    overwrite: bool,
    out: Path | None,
    **publish_options: Any,
) -> None:
    publication = publish(
        source, repo, private=not public, dry_run=dry_run, overwrite=overwrite, out=out, **publish_options
    )
    size_summary = f"{len(publication.files):,} files, {decimal(sum(publication.files.values()))}"
    visibility = "private" if publication.is_private else "public"
    if dry_run:
        print(*(f"{decimal(size):>10}  {name}" for name, size in publication.files.items()), sep="\n")
        destination = out or f"{repo} ({visibility})"
        print(f"Dry run: {size_summary}, for {destination}. Nothing was uploaded.")
    elif publication.url:
        print(f"{publication.url} ({visibility}): {size_summary}.")
    else:
        print(f"{out}: {size_summary}. Nothing was uploaded.")
