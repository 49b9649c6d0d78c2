"""The `mugen-story data import-videos` command."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

from . import options
from .reporting import print_dataset_summary

_MAX_LISTED_FILES = 10
_HELD_OUT_HELP = "Fraction of the videos to hold out. Default: 0.05, or 0 if the source has a held-out split."


def import_videos(
    source: Annotated[
        str,
        Argument(
            help="A directory of videos, frame directories or WebDataset tars, with metadata.csv, .jsonl or .parquet, "
            "with .txt captions, or with none. Or one such file, or a `datasets` directory or Hub id."
        ),
    ],
    out: options.OutputDirectory,
    seconds: Annotated[float, Option(help="Clip duration in seconds.")] = 2.0,
    fps: Annotated[float, Option(help="Clip frame rate.")] = 8,
    size: Annotated[str, Option(help="Side length or HEIGHTxWIDTH. Frames are scaled and center-cropped.")] = "128",
    stride: Annotated[float | None, Option(help="Seconds between clip starts. Default: --seconds.")] = None,
    validation: Annotated[float | None, Option(help=_HELD_OUT_HELP)] = None,
    test: Annotated[float | None, Option(help=_HELD_OUT_HELP)] = None,
    video_column: Annotated[str | None, Option(help="Video column. Default: file_name, video or path.")] = None,
    text_column: Annotated[
        str | None, Option(help="Caption column. Default: text, caption, captions or prompt.")
    ] = None,
    start_column: Annotated[
        str | None, Option(help='Start time column. Default: start or start_time. "" ignores it.')
    ] = None,
    end_column: Annotated[str | None, Option(help='End time column. Default: end or end_time. "" ignores it.')] = None,
    split_column: Annotated[str | None, Option(help='Split column. Default: split. "" ignores it.')] = None,
    directory_fps: Annotated[float | None, Option(help="Frame rate of frame directories. Default: --fps.")] = None,
    config: Annotated[str | None, Option(help="Config name of a `datasets` dataset.")] = None,
    workers: options.Workers = None,
) -> None:
    """Cut custom videos into captioned clips for training. Rerun to resume."""
    from mugen_story.hub_datasets.videos import importing

    dataset = importing.import_videos(
        source,
        out,
        seconds=seconds,
        fps=fps,
        size=size,
        stride=stride,
        validation=validation,
        test=test,
        video_column=video_column,
        text_column=text_column,
        start_column=start_column,
        end_column=end_column,
        split_column=split_column,
        directory_fps=directory_fps,
        config=config,
        workers=workers,
    )
    print_dataset_summary(out, dataset.manifest)
    if (report := out / importing.SKIPPED_FILE).is_file():
        skipped = list(islice(importing.read_skipped_files(report), _MAX_LISTED_FILES + 1))
        for name, reason in skipped[:_MAX_LISTED_FILES]:
            print(f"Skipped {name}: {reason}")
        if len(skipped) > _MAX_LISTED_FILES:
            print(f"{report} lists the others.")
