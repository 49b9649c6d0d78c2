"""The `demo` and `study` commands."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from mugen_story.errors import MugenStoryError

from . import options
from .reporting import print_dataset_summary

if TYPE_CHECKING:
    from mugen_story.evaluation.study.storage import Study

app = Typer()
study_app = Typer(no_args_is_help=True, help="Run human studies, in which raters compare samples or caption clips.")
build_app = Typer(no_args_is_help=True, help="Create a study's directory.")
app.add_typer(study_app, name="study")
study_app.add_typer(build_app, name="build")

Host = Annotated[str, Option(help="The address to bind. 0.0.0.0 accepts other machines, without authentication.")]
Port = Annotated[int, Option(help="The port to bind. 0 selects any free port.")]
StudyDirectory = Annotated[Path, Argument(help="A directory from `study build`.", metavar="STUDY")]
StudyOutput = Annotated[Path, Option("--out", help="A new or empty output directory.")]
MaxItems = Annotated[int, Option("--items", help="The maximum number of rows, sampled with --seed.")]
RatersPerItem = Annotated[int, Option("--raters", help="The number of raters per item.")]
Seed = Annotated[int, Option(help="Seeds the rows, the samples, and each rater's item order and placement.")]
ExcludedRaters = Annotated[list[str] | None, Option("--without", help="A rater to exclude. May be repeated.")]


@app.command("demo")
def run_demo(
    model: Annotated[str | None, Option(help="A generator's directory or Hub id. Default: the starter.")] = None,
    story_model: Annotated[
        str | None, Option(help="A story model's directory or Hub id. Default: the starter.")
    ] = None,
    retriever: options.Retrievers = None,
    data: Annotated[
        str | None, Option(help="Clips to search and explore. Default: 400, generated on first use.")
    ] = None,
    reports: Annotated[
        list[Path] | None, Option("--report", help="A report's JSON file. May be repeated. Default: the starters'.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int | None, Option(help="The port to bind. Default: the first free port from 7860.")] = None,
) -> None:
    """Serve the browser demo: generate clips and stories, search, explore, and compare results."""
    _require_demo_extra("gradio")
    from mugen_story.spaces.demo.app import launch_demo

    launch_demo(
        model=model, story_model=story_model, retrievers=retriever, data=data, reports=reports, host=host, port=port
    )


@build_app.command("mugen")
def build_mugen(
    data: options.Dataset,
    samples: Annotated[
        list[str],
        Argument(
            help="Directories of samples. One that `evaluate` did not write needs its task, as in "
            "text-video=DIRECTORY. The other tasks are video-text, audio-video and video-audio."
        ),
    ],
    output_directory: StudyOutput,
    split: Annotated[str | None, Option(help="Default: the one recorded with the samples, or test.")] = None,
    max_items: Annotated[
        int, Option("--items", help="The maximum number of rows per directory, sampled with --seed.")
    ] = 512,
    raters_per_item: RatersPerItem = 5,
    seed: Seed = 0,
    art: options.ArtOverride = None,
) -> None:
    """MUGEN's protocol: samples against the ground truth, on quality and faithfulness."""
    from mugen_story.evaluation.study.mugen import build_mugen_study

    sample_directories = [_parse_sample_directory(argument) for argument in samples]
    study = build_mugen_study(
        data,
        sample_directories,
        output_directory,
        split=split,
        max_items=max_items,
        raters_per_item=raters_per_item,
        seed=seed,
        art=art,
    )
    _print_build_summary(output_directory, study)


@build_app.command("storybench")
def build_storybench(
    data: options.Dataset,
    first: Annotated[Path, Argument(help="The first model's directory of samples.")],
    second: Annotated[Path, Argument(help="The second model's directory of samples.")],
    output_directory: StudyOutput,
    dataset: options.StoryDataset = None,
    task: Annotated[str | None, Option(help="Default: the one recorded with the samples, or story_cont.")] = None,
    split: Annotated[str | None, Option(help="Default: the one recorded with the samples, or validation.")] = None,
    max_items: MaxItems = 100,
    raters_per_item: RatersPerItem = 3,
    seed: Seed = 0,
    samples_per_npz: Annotated[
        int | None, Option("--samples", help="The number of samples side by side in each npz file.")
    ] = None,
    art: options.ArtOverride = None,
) -> None:
    """StoryBench's protocol: two models side by side, on five criteria."""
    from mugen_story.evaluation.study.storybench import build_storybench_study

    study = build_storybench_study(
        data,
        first,
        second,
        output_directory,
        dataset=dataset,
        task=task,
        split=split,
        max_items=max_items,
        raters_per_item=raters_per_item,
        seed=seed,
        samples_per_npz=samples_per_npz,
        art=art,
    )
    _print_build_summary(output_directory, study)


@build_app.command("captions")
def build_captions(
    data: options.Dataset,
    output_directory: StudyOutput,
    split: Annotated[str, Option(help="train, validation or test.")] = "train",
    max_items: MaxItems = 100,
    raters_per_item: RatersPerItem = 1,
    seed: Seed = 0,
    size: options.Size = 384,
    art: options.ArtOverride = None,
) -> None:
    """MUGEN's captioning protocol: raters describe clips."""
    from mugen_story.evaluation.study.captioning import build_caption_study

    study = build_caption_study(
        data,
        output_directory,
        split=split,
        max_items=max_items,
        raters_per_item=raters_per_item,
        seed=seed,
        size=size,
        art=art,
    )
    _print_build_summary(output_directory, study)


@study_app.command("serve")
def run_study_server(
    study_directory: StudyDirectory, host: Host = "127.0.0.1", port: Port = 7870, excluded_raters: ExcludedRaters = None
) -> None:
    """Serve a study to raters. Each answer is saved on submission, so the server can be stopped at any time."""
    _require_demo_extra("uvicorn")
    from mugen_story.evaluation.study.assignment import AssignmentService
    from mugen_story.evaluation.study.storage import Study
    from mugen_story.spaces.ports import create_listener
    from mugen_story.spaces.study.server import serve_study

    service = AssignmentService(Study.open(study_directory), excluded_raters or ())
    with create_listener(host, port) as listener:
        print(f"Raters open http://{host}:{listener.getsockname()[1]}/ . Stop with Ctrl+C.", flush=True)
        serve_study(service, listener)


@study_app.command("report")
def report_study(
    study_directory: StudyDirectory,
    output_path: Annotated[
        Path, Option("--out", help="The report's path, to which .html, .json and .csv are added.")
    ] = Path("study-report"),
    excluded_raters: ExcludedRaters = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Report win rates and agreement, and export every answer as CSV. The study may still be running."""
    from mugen_story.evaluation.study.report import (
        format_result_table,
        format_summary,
        group_results_by_comparison,
        write_study_report,
    )

    html_path, report = write_study_report(
        study_directory, output_path, excluded_raters=excluded_raters or (), overwrite=overwrite
    )
    for title, results in group_results_by_comparison(report).items():
        table = format_result_table(results, separator=" ")
        widths = [max(map(len, column)) for column in zip(*table)]
        print(title)
        for row in table:
            print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip())
    print(f"{format_summary(report)} Open {html_path}")


@study_app.command("attach")
def attach_captions(
    study_directory: StudyDirectory,
    data: options.Dataset,
    out: options.OutputDirectory,
    excluded_raters: ExcludedRaters = None,
    workers: options.Workers = None,
) -> None:
    """Copy a dataset, with a study's captions added to its manual texts."""
    from mugen_story.evaluation.study.captioning import attach_study_captions

    shards = attach_study_captions(study_directory, data, out, excluded_raters=excluded_raters or (), workers=workers)
    print_dataset_summary(out, shards.manifest)


def _parse_sample_directory(argument: str) -> tuple[str | None, Path]:
    """Parse `TASK=DIRECTORY` or `DIRECTORY`. The name of an existing directory may contain "="."""
    task, separator, directory = argument.partition("=")
    if separator and not Path(argument).is_dir():
        return task, Path(directory).expanduser()
    return None, Path(argument)


def _print_build_summary(directory: Path, study: "Study") -> None:
    print(
        f"{directory}: {len(study.items):,} items, {study.raters} rater(s) per item. "
        f"Next: mugen-story study serve {directory}"
    )


def _require_demo_extra(module: str) -> None:
    if not find_spec(module):
        raise MugenStoryError(
            f'This command requires {module}, from the demo extra. Run: pip install "gradio>=6.34,<7"'
        )
