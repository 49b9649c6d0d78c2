"""The `mugen-story data` commands that create story datasets."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mugen_story.errors import MugenStoryError
from mugen_story.files import check_new_file

from . import options
from .reporting import print_dataset_summary

_MAX_LISTED_PROBLEMS = 10
Videos = Annotated[Path | None, Option(help="Directory of source videos, searched recursively.")]


def stories(
    out: options.OutputDirectory,
    stories: Annotated[int, Option(help="Number of stories, one per level.")] = 1000,
    seed: options.DataSeed = 0,
    player: options.Players = None,
    art: options.Art = "builtin",
    workers: options.Workers = None,
) -> None:
    """Generate a story dataset with all three StoryBench tasks by playing the game. Rerun to resume."""
    from mugen_story.hub_datasets.stories.engine import play_storybench

    dataset = play_storybench(out, stories, seed=seed, art=art, players=options.load_players(player), workers=workers)
    print_dataset_summary(out, dataset.manifest)


def import_storybench(
    tasks: Annotated[
        str,
        Argument(
            help="StoryBench's repository, its data/tasks directory, a zip of either, one task file, or `upstream` to "
            "download it. Or custom stories, as CSV or JSON Lines with the columns video, text, start and end."
        ),
    ],
    out: options.OutputDirectory,
    videos: Videos = None,
    add: Annotated[
        list[str] | None, Option(help="Additional file or directory, such as the training files. Repeatable.")
    ] = None,
    name: Annotated[
        str, Option(help="Dataset name for files that do not follow StoryBench's naming scheme.")
    ] = "custom",
    split: Annotated[str, Option(help="Split for custom stories that do not specify one.")] = "validation",
    paper_filters: Annotated[
        bool | None,
        Option(
            help="Drop stories with a first action under 1.5 s or a gap over 0.5 s. Default: only in raw annotations."
        ),
    ] = None,
    workers: options.Workers = None,
    directory_fps: Annotated[float | None, Option(help="Frame rate of videos that are directories of images.")] = None,
) -> None:
    """Convert StoryBench or custom annotations to shards, and prepare their videos. Rerun to resume."""
    from mugen_story.hub_datasets.stories.importing import COVERAGE_FILE_NAME, import_storybench

    dataset = import_storybench(
        [tasks, *(add or ())],
        out,
        video_directory=videos,
        name=name,
        split=split,
        paper_filters=paper_filters,
        workers=workers,
        directory_fps=directory_fps,
    )
    print_dataset_summary(out, dataset.manifest)
    _print_coverage_problems(out / COVERAGE_FILE_NAME)


def _print_coverage_problems(coverage_path: Path) -> None:
    coverage = json.loads(coverage_path.read_bytes())
    problems_by_title = {"Dropped stories:": coverage["dropped_stories"]}
    for entry in coverage["splits"]:
        title = f"{entry['dataset']} {entry['split']} lacks {len(entry['problems']):,} of {entry['videos']:,} videos."
        if entry["where_to_get"]:
            title += f" Get them from {entry['where_to_get']}"
        problems_by_title[title] = entry["problems"]
    for title, problems in problems_by_title.items():
        if problems:
            print(title)
        for name, reason in list(problems.items())[:_MAX_LISTED_PROBLEMS]:
            print(f"  {name}: {reason}")
        if len(problems) > _MAX_LISTED_PROBLEMS:
            print(f"  and {len(problems) - _MAX_LISTED_PROBLEMS:,} more, listed in {coverage_path}")


def split_narratives(
    narratives: Annotated[Path, Argument(help="Video Localized Narratives .jsonl file, with mouse traces.")],
    out: Annotated[Path, Argument(help="Output file, such as oops-train_pipeline.json.")],
    model: Annotated[
        str | None,
        Option(help="Directory or Hub id of an instruction-tuned LLM. Default: Qwen/Qwen3-4B-Instruct-2507."),
    ] = None,
    splits: Annotated[
        Path | None, Option(help="Precomputed sentence splits, such as StoryBench's llm_outputs.")
    ] = None,
    videos: Videos = None,
    human: Annotated[
        str | None, Option(help="Human-written stories of the same videos to compare with, as for import-storybench.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Split narratives into timed stories that import-storybench reads. Rerun to resume."""
    if model and splits:
        raise MugenStoryError("--model and --splits are mutually exclusive. Choose one.")
    if out.suffix.lower() != ".json":
        raise MugenStoryError(f"The output path must end in .json, got {out}.")
    check_new_file(out, overwrite)
    from mugen_story.evaluation.captions import require_scorers
    from mugen_story.evaluation.story_agreement import compare_stories, read_stories_by_id
    from mugen_story.hub_datasets.narratives.pipeline import split_narratives
    from mugen_story.hub_datasets.narratives.splitting import DEFAULT_MODEL

    if human:
        require_scorers()
    human_stories = read_stories_by_id(human) if human else None
    counts = split_narratives(narratives, out, splits_path=splits, model=model or DEFAULT_MODEL, video_directory=videos)
    print(f"{out}: {counts.pop('stories', 0):,} stories.")
    for description, count in counts.items():
        if count:
            print(f"  {description}: {count:,}")
    if human_stories is not None:
        scores = compare_stories(read_stories_by_id(out), human_stories)
        print("Agreement with the human-written stories:")
        for metric_name, score in scores.items():
            print(f"  {metric_name}: {round(score, 2):,}")
