"""The `mugen-story evaluate` commands."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from mugen_story import ranks
from mugen_story.allocator import keep_freed_memory
from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.coco_java import preload_meteor

from . import options
from .launching import run_on_all_ranks

app = Typer(no_args_is_help=True, help="Evaluate a model or a directory of samples, and write HTML and JSON reports.")

ReportPath = Annotated[
    Path, Option(help="Report path NAME. Writes NAME.html, NAME.json and, for a model, the directory NAME-samples.")
]
Source = Annotated[
    str | None,
    Argument(
        help="Model directory or Hub id, or a directory of <id>.<sample>.mp4 files. Default: the starter.",
        metavar="SOURCE",
    ),
]
Backbones = Annotated[
    list[str] | None,
    Option(
        help="Feature extractor, as NAME or NAME=WEIGHTS. Repeatable. Default: retriever and event_reader for game "
        "data; inception, clip, i3d_torchscript and dover for real stories; clip and i3d_torchscript for imported "
        "videos, or vggsound for their audio. Also available: xclip, i3d."
    ),
]
Tokenizer = Annotated[str | None, Option(help="Tokenizer for the reconstruction baseline. Default: the model's.")]
SystemName = Annotated[str | None, Option(help="Name of the model in the report. Default: its directory's name.")]
SampleCount = Annotated[
    int | None, Option(help="Number of samples per row, to generate and score. Required for .npz files.")
]
Split = Annotated[str, Option(help="Dataset split: train, validation or test.")]
AllowIncomplete = Annotated[
    bool, Option("--allow-incomplete", help="Skip rows with missing samples instead of failing.")
]
Baselines = Annotated[bool, Option(help="Also score the baselines: reconstruction, frozen frame and shuffled prompts.")]
Cache = Annotated[bool, Option(help="Cache features under HF_HOME, keyed by content.")]


@app.command()
@run_on_all_ranks()
def mugen(
    data: options.Dataset,
    source: Source = None,
    out: ReportPath = Path("report"),
    direction: Annotated[str, Option(help="SOURCE-TARGET, from text, video and audio.")] = "text-video",
    split: Split = "test",
    samples: SampleCount = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    backbone: Backbones = None,
    tokenizer: Tokenizer = None,
    captioner: Annotated[
        str | None,
        Option(help="Generator that captions the samples. Default: the model if it can, otherwise the event reader."),
    ] = None,
    tokenize: Annotated[str, Option(help="Caption tokenization: none, as in the paper, or ptb.")] = "none",
    name: SystemName = None,
    art: options.ArtOverride = None,
    allow_incomplete: AllowIncomplete = False,
    baselines: Baselines = True,
    cache: Cache = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Compute MUGEN's generation metrics for one direction."""
    sample_directory = _prepare_output_paths(out, overwrite)
    keep_freed_memory()
    preload_meteor()
    from mugen_story.evaluation.protocols.clips import load_clip_backbones
    from mugen_story.evaluation.protocols.mugen import evaluate_mugen, parse_direction
    from mugen_story.evaluation.samples import get_display_name
    from mugen_story.evaluation.sampling import sample_clips
    from mugen_story.hub_datasets.clips.loading import open_clip_source
    from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline

    source = _resolve_source(source, default_starter="generator")
    clip_source = open_clip_source(data, art)
    source_modality, target_modality = parse_direction(direction)
    backbones = load_clip_backbones(backbone, clip_source, target_modality)
    pipe = _load_pipeline(MugenPipeline, source) if _is_model(source) else None
    media_tokenizer = _load_tokenizer(tokenizer)
    caption_pipe = _load_pipeline(MugenPipeline, captioner) if captioner else pipe
    if pipe:
        samples = 1 if samples is None else samples
        sample_clips(
            pipe,
            clip_source.shards,
            sample_directory,
            (source_modality, target_modality),
            split=split,
            samples=samples,
            seed=seed,
            limit=limit,
            art=art,
        )
        if media_tokenizer is None and target_modality != "text":
            media_tokenizer = getattr(pipe, f"{target_modality}_tokenizer")
    report = evaluate_mugen(
        clip_source.shards,
        sample_directory if pipe else source,
        direction=direction,
        split=split,
        backbones=backbones,
        tokenizer=media_tokenizer,
        captioner=caption_pipe,
        name=name or get_display_name(source),
        samples=samples,
        limit=limit,
        art=art,
        tokenize=tokenize,
        allow_incomplete=allow_incomplete,
        with_baselines=baselines,
        use_cache=cache,
    )
    _save_and_print_report(report, out, overwrite)


@app.command()
@run_on_all_ranks()
def storybench(
    data: options.Dataset,
    source: Source = None,
    out: ReportPath = Path("report"),
    dataset: options.StoryDataset = None,
    task: options.Task = "story_cont",
    split: Split = "validation",
    samples: SampleCount = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    backbone: Backbones = None,
    tokenizer: Tokenizer = None,
    name: SystemName = None,
    art: options.ArtOverride = None,
    allow_incomplete: AllowIncomplete = False,
    baselines: Baselines = True,
    cache: Cache = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Compute StoryBench's metrics for one task and dataset. The default is 4 samples per row, as in the paper."""
    sample_directory = _prepare_output_paths(out, overwrite)
    keep_freed_memory()
    from mugen_story.evaluation.protocols.storybench import evaluate_storybench, load_story_backbones
    from mugen_story.evaluation.samples import get_display_name
    from mugen_story.evaluation.sampling import sample_stories
    from mugen_story.hub_datasets.stories.loading import open_stories
    from mugen_story.models.pipelines.pipeline_story import StoryPipeline

    stories = open_stories(data)
    source = _resolve_source(source, default_starter="story")
    backbones = load_story_backbones(stories, backbone, art)
    pipe = _load_pipeline(StoryPipeline, source) if _is_model(source) else None
    video_tokenizer = _load_tokenizer(tokenizer)
    if pipe:
        samples = 4 if samples is None else samples
        sample_stories(
            pipe,
            stories,
            sample_directory,
            dataset=dataset,
            task=task,
            split=split,
            samples=samples,
            seed=seed,
            limit=limit,
            art=art,
        )
        video_tokenizer = video_tokenizer or pipe.video_tokenizer
    report = evaluate_storybench(
        stories,
        sample_directory if pipe else source,
        dataset=dataset,
        task=task,
        split=split,
        backbones=backbones,
        tokenizer=video_tokenizer,
        name=name or get_display_name(source),
        samples=samples,
        limit=limit,
        art=art,
        allow_incomplete=allow_incomplete,
        with_baselines=baselines,
        use_cache=cache,
    )
    _save_and_print_report(report, out, overwrite)


@app.command()
@run_on_all_ranks()
def retrieval(
    data: options.Dataset,
    model: options.Retrievers = None,
    out: ReportPath = Path("report"),
    split: Split = "test",
    limit: options.Limit = None,
    name: SystemName = None,
    art: options.ArtOverride = None,
    cache: Cache = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Compute MUGEN's retrieval metrics (recall at k)."""
    _prepare_output_paths(out, overwrite)
    keep_freed_memory()
    from mugen_story.evaluation.protocols.retrieval import evaluate_retrieval

    report = evaluate_retrieval(data, model, split=split, name=name, limit=limit, art=art, use_cache=cache)
    _save_and_print_report(report, out, overwrite)


@app.command()
@run_on_all_ranks()
def pairs(
    source: Source = None,
    out: ReportPath = Path("report"),
    samples: Annotated[int, Option(help="Number of samples to generate per prompt.")] = 10,
    seed: options.Seed = 0,
    reader: Annotated[str | None, Option(help="Event reader directory or Hub id. Default: the starter.")] = None,
    tokenizer: Tokenizer = None,
    name: SystemName = None,
    cache: Cache = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Evaluate minimal pairs of prompts, such as left or right, snail or worm, and kills or is killed."""
    sample_directory = _prepare_output_paths(out, overwrite)
    keep_freed_memory()
    from mugen_story.evaluation.judges.event_judge import EventJudge
    from mugen_story.evaluation.protocols.pairs import PROMPTS, evaluate_pairs
    from mugen_story.evaluation.samples import get_display_name
    from mugen_story.evaluation.sampling import sample_prompts
    from mugen_story.models.pipelines.auto_pipeline import get_pipeline_class

    source = _resolve_source(source, default_starter="generator")
    judge = EventJudge(reader)
    video_tokenizer = _load_tokenizer(tokenizer)
    pipe = _load_pipeline(get_pipeline_class(source), source) if _is_model(source) else None
    if pipe:
        sample_prompts(pipe, PROMPTS, sample_directory, samples=samples, seed=seed)
        video_tokenizer = video_tokenizer or pipe.video_tokenizer
    report = evaluate_pairs(
        sample_directory if pipe else Path(source),
        name=name or get_display_name(source),
        judge=judge,
        tokenizer=video_tokenizer,
        samples=samples if pipe else None,
        use_cache=cache,
    )
    _save_and_print_report(report, out, overwrite)


@app.command()
@run_on_all_ranks()
def faults(
    data: options.Dataset,
    out: ReportPath = Path("report"),
    split: Split = "test",
    limit: options.Limit = None,
    backbone: Backbones = None,
    art: options.ArtOverride = None,
    cache: Cache = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Apply six perturbations to reference clips, and report which metrics detect each."""
    _prepare_output_paths(out, overwrite)
    keep_freed_memory()
    preload_meteor()
    from mugen_story.evaluation.protocols.perturbations import evaluate_perturbations

    report = evaluate_perturbations(data, split=split, backbones=backbone, limit=limit, art=art, use_cache=cache)
    _save_and_print_report(report, out, overwrite)


@app.command()
def compare(
    reports: Annotated[list[Path], Argument(help="JSON reports that were computed on the same rows.")],
    out: ReportPath = Path("comparison"),
    overwrite: options.Overwrite = False,
) -> None:
    """Merge several reports into one comparison."""
    if len(reports) < 2:
        raise MugenStoryError(f"compare requires two or more reports, got {len(reports)}.")
    _prepare_output_paths(out, overwrite)
    from mugen_story.evaluation.protocols.report import Report, compare_reports

    comparison = compare_reports([(path, Report.read(path)) for path in reports])
    _save_and_print_report(comparison, out, overwrite)


def _prepare_output_paths(report_path: Path, overwrite: bool) -> Path:
    """Check that the report can be written, and return the directory for generated samples."""
    from mugen_story.evaluation.protocols.page import prepare_report_paths

    page_path, _ = prepare_report_paths(report_path, overwrite)
    return page_path.with_name(f"{page_path.stem}-samples")


def _resolve_source(source: str | None, default_starter: str) -> str:
    from mugen_story.models.starters import starter

    return source or str(starter(default_starter))


def _is_model(source: str) -> bool:
    """Return False for a directory of samples, and True for a pipeline, a checkpoint or a possible Hub id."""
    directory = Path(source)
    return not directory.is_dir() or (directory / "model_index.json").is_file() or any(directory.glob("*.safetensors"))


def _load_pipeline(pipeline_class: Any, path: str) -> Any:
    from mugen_story.models.utils.devices import get_default_device

    return pipeline_class.from_pretrained(path).to(get_default_device())


def _load_tokenizer(path: str | None) -> Any:
    from mugen_story.models.loading import load_model
    from mugen_story.models.media_tokenizer import MediaTokenizer

    return load_model(path, MediaTokenizer, "tokenizer") if path else None


def _save_and_print_report(report: Any, report_path: Path, overwrite: bool) -> None:
    from mugen_story.evaluation.protocols.page import build_score_table, write_report

    if not ranks.is_main_process():
        return
    page_path = write_report(report, report_path, overwrite)
    table = build_score_table(report, with_intervals=False)
    label_width, *score_widths = [max(map(len, column)) for column in zip(*table)]
    for label, *scores in table:
        print(label.ljust(label_width), *(score.rjust(width) for score, width in zip(scores, score_widths)), sep="  ")
    print(f"{report.about['rows']:,} rows, {100 * report.about['coverage']:.4g}% of the split. Open {page_path}")
