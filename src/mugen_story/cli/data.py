"""The `mugen-story data` commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from mugen_story.allocator import keep_freed_memory
from mugen_story.errors import MugenStoryError
from mugen_story.files import check_new_file

from . import options, story_data, video_data
from .launching import run_on_all_ranks
from .reporting import print_dataset_summary

app = Typer(no_args_is_help=True, help="Generate, import, verify, caption, export and plot datasets.")


@app.command()
@run_on_all_ranks()
def play(
    out: options.OutputDirectory,
    clips: Annotated[int | None, Option(help="Number of 3.2 s clips. Default: 1000.")] = None,
    levels: Annotated[int | None, Option(help="Number of complete levels to generate instead of clips.")] = None,
    seed: options.DataSeed = 0,
    player: options.Players = None,
    art: options.Art = "builtin",
    workers: options.Workers = None,
) -> None:
    """Generate train, validation and test shards by playing the game. Rerun to resume."""
    if clips is not None and levels is not None:
        raise MugenStoryError("--clips and --levels are mutually exclusive. Choose one.")
    from mugen_story.hub_datasets.mugen.play import play_dataset

    row_count = next(count for count in (clips, levels, 1000) if count is not None)
    players = options.load_players(player)
    dataset = play_dataset(
        out, row_count, seed=seed, art=art, players=players, whole_levels=levels is not None, workers=workers
    )
    print_dataset_summary(out, dataset.manifest)


@app.command()
@run_on_all_ranks()
def import_mugen(
    release: Annotated[Path, Argument(help="coinrun.zip, or the directory extracted from it.")],
    out: options.OutputDirectory,
    workers: options.Workers = None,
) -> None:
    """Convert a MUGEN release to shards, with its audio and captions. Rerun to resume."""
    from mugen_story.hub_datasets.mugen.release import import_mugen

    print_dataset_summary(out, import_mugen(release, out, workers=workers).manifest)


app.command()(run_on_all_ranks()(video_data.import_videos))
app.command()(run_on_all_ranks()(story_data.stories))
app.command()(run_on_all_ranks()(story_data.import_storybench))
app.command()(story_data.split_narratives)


@app.command()
def verify(data: options.Dataset) -> None:
    """Verify the size, checksum and rows of every shard against the manifest, and verify every prepared video."""
    from mugen_story.hub_datasets.shards.verify import verify_dataset

    print_dataset_summary(data, verify_dataset(data))
    print("All shards are valid.")


@app.command()
@run_on_all_ranks()
def tokenize(
    data: options.Dataset,
    out: options.OutputDirectory,
    tokenizer: Annotated[list[str], Option(help="Directory or Hub id of a video or audio tokenizer. Repeatable.")],
    paraphrases: Annotated[int, Option(help="Number of generated captions to store per clip.")] = 3,
    art: options.ArtOverride = None,
) -> None:
    """Encode clips as token shards for generator training. Rerun to resume."""
    keep_freed_memory()
    from mugen_story.training.data.token_shards import tokenize_dataset

    dataset = tokenize_dataset(data, out, tokenizer, paraphrases=paraphrases, art=art)
    print_dataset_summary(out, dataset.manifest)


@app.command()
@run_on_all_ranks()
def attach_captions(
    data: options.Dataset,
    captions: Annotated[Path, Argument(help="CSV or JSON Lines file with the columns id and text.")],
    out: options.OutputDirectory,
    paper_filters: Annotated[
        bool,
        Option("--paper-filters", help="Drop captions that lack 'Mugen', or have at most 3 words or 20 characters."),
    ] = False,
    workers: options.Workers = None,
) -> None:
    """Copy a dataset, and add custom captions to its manual texts."""
    from mugen_story.hub_datasets.mugen.captions import attach_captions

    dataset, dropped = attach_captions(data, captions, out, paper_filters=paper_filters, workers=workers)
    for caption, reason in dropped:
        print(f"Dropped line {caption.line}, {caption.text!r}: {reason}")
    print_dataset_summary(out, dataset.manifest)


@app.command()
@run_on_all_ranks()
def export(
    data: options.Dataset,
    out: options.OutputDirectory,
    format: Annotated[str, Option(help="Output format: folder (individual files) or shards.")] = "folder",
    split: Annotated[list[str] | None, Option(help="Split to export. Repeatable. Default: all.")] = None,
    size: Annotated[
        int | None, Option(help="Frame size in pixels. Default: 256 for clips, or the size at which stories load.")
    ] = None,
    frames: Annotated[int | None, Option(help="Frames per clip, evenly spaced. Default: every third frame.")] = None,
    dataset: options.StoryDataset = None,
    task: Annotated[
        str | None, Option(help="StoryBench task: action_exe, story_cont or story_gen. Default: story_cont.")
    ] = None,
    art: options.ArtOverride = None,
    smooth: options.Smooth = False,
    layers: options.Layers = options.ALL_LAYERS,
    boxes: options.Boxes = "",
    zoom: options.Zoom = None,
    theme: options.Theme = None,
    tracks: options.Tracks = options.ALL_TRACKS,
    workers: options.Workers = None,
) -> None:
    """Export MP4, WAV, semantic maps and captions in a format that load_dataset opens. Rerun to resume."""
    from mugen_story.hub_datasets.mugen.export import export_dataset
    from mugen_story.hub_datasets.shards.dataset import ShardFolder
    from mugen_story.hub_datasets.stories.export import export_stories

    export_options: dict[str, Any] = {
        "format": format,
        "splits": split,
        "art": art,
        "tracks": options.split_list(tracks),
        "workers": workers,
        **options.get_render_overrides(smooth=smooth, layers=layers, boxes=boxes, zoom=zoom, theme=theme),
    }
    if ShardFolder.open(data).manifest.kind == "stories":
        if frames is not None:
            raise MugenStoryError("--frames does not apply to stories, whose sentences determine the frame count.")
        row_count = export_stories(data, out, dataset=dataset, task=task or "story_cont", size=size, **export_options)
        print(f"{out}: {row_count:,} videos with their sentences.")
    elif dataset or task:
        raise MugenStoryError(f"{data} is not a story dataset. Omit --dataset and --task.")
    else:
        row_count = export_dataset(data, out, size=256 if size is None else size, frames=frames, **export_options)
        print(f"{out}: {row_count:,} videos with sound, maps and captions.")


@app.command()
def stats(
    data: options.Dataset,
    out: Annotated[Path, Option(help="Output HTML file.")] = Path("stats.html"),
    art: options.ArtOverride = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write an HTML page with the paper's charts and heat maps, and sample clips."""
    check_new_file(out, overwrite)
    from mugen_story.hub_datasets.clips.stats_page import write_video_stats
    from mugen_story.hub_datasets.mugen.stats_page import write_stats_page
    from mugen_story.hub_datasets.shards.dataset import ShardFolder
    from mugen_story.hub_datasets.stories.stats_page import write_story_stats

    writers: dict[str, Callable[..., object]] = {"stories": write_story_stats, "videos": write_video_stats}
    write_page = writers.get(ShardFolder.open(data).manifest.kind, write_stats_page)
    write_page(data, out, art)
    print(f"Open {out}")


@app.command()
def art(out: options.OutputDirectory) -> None:
    """Copy the built-in art pack to a directory, to edit it and pass it as --art."""
    import shutil

    from mugen_story.files import stage_directory
    from mugen_story.hub_datasets.art.packs import BUILTIN_DIRECTORY

    with stage_directory(out, {"copy": "art"}) as staging_directory:
        shutil.copytree(BUILTIN_DIRECTORY, staging_directory, dirs_exist_ok=True, copy_function=shutil.copyfile)
    print(f"{out}: edit any file, and delete the subdirectories that you do not modify.")
