"""The `mugen-story story` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mugen_story.allocator import keep_freed_memory
from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import check_new_file, is_hub_id, write_bytes

from . import options


def story(
    source: Annotated[str, Argument(help="Story YAML file, or a story dataset.", metavar="STORY")],
    out: Annotated[Path, Option(help="Output .mp4 file for a story, or output directory for a dataset.")],
    model: Annotated[str | None, Option(help="Story model directory or Hub id. Default: the starter.")] = None,
    seed: options.Seed = 0,
    burn_subtitles: Annotated[
        bool, Option("--burn-subtitles", help="Upscale the video and draw the subtitles below it, for browsers.")
    ] = False,
    dataset: options.StoryDataset = None,
    task: options.Task = "story_cont",
    split: Annotated[str, Option(help="Dataset split to sample.")] = "validation",
    samples: Annotated[int, Option(help="Number of samples per dataset row.")] = 4,
    limit: options.Limit = None,
    art: options.ArtOverride = None,
    steps: Annotated[int | None, Option(help="MaskGiT decoding steps per window.")] = None,
    order: Annotated[str | None, Option(help="MaskGiT unmasking order: halton or confidence.")] = None,
    guidance_scale: options.Guidance = None,
    temperature: options.Temperature = None,
    precision: Annotated[str | None, Option(help="float32 or bfloat16. Default: the fastest.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Generate a story as an MP4 file with subtitles, or samples for a dataset split. Rerun to resume a split."""
    keep_freed_memory()
    sampling_options: dict[str, Any] = {
        "seed": seed,
        "num_steps": steps,
        "token_order": order,
        "guidance_scale": guidance_scale,
        "temperature": temperature,
        "precision": precision,
    }
    is_yaml = source.lower().endswith((".yaml", ".yml"))
    if Path(source).is_dir() or (is_hub_id(source) and not is_yaml):
        if out.suffix.lower() == ".mp4":
            raise MugenStoryError(f"{source} is a dataset, so --out must be a directory, got {out}.")
        from mugen_story.evaluation.sampling import sample_stories

        row_count = sample_stories(
            _load_story_pipeline(model),
            source,
            out,
            dataset=dataset,
            task=task,
            split=split,
            samples=samples,
            limit=limit,
            art=art,
            **sampling_options,
        )
        print(f"{out}: {samples} samples for each of {row_count:,} rows.")
        return

    check_choice("output suffix", out.suffix.lower(), (".mp4",))
    check_new_file(out, overwrite)
    from mugen_story.hub_datasets.stories.story_file import read_story_file
    from mugen_story.media import encode_mp4
    from mugen_story.subtitles import burn_in_subtitles
    from mugen_story.video_files import read_metadata

    story_file = read_story_file(Path(source))
    if story_file.context_video:
        read_metadata(story_file.context_video)  # reject an unreadable video before loading the model
    pipe = _load_story_pipeline(model)
    frame_counts = story_file.get_frames_per_text(pipe.fps)
    chunks = pipe.stream(
        story_file.texts,
        frame_counts,
        context=story_file.context_video,
        background=story_file.background,
        **sampling_options,
    )
    frames = (frame for chunk in chunks for frame in chunk.frames)
    subtitles = list(zip(story_file.texts, frame_counts))
    if burn_subtitles:
        write_bytes(out, encode_mp4(burn_in_subtitles(frames, subtitles), pipe.fps))
    else:
        write_bytes(out, encode_mp4(frames, pipe.fps, subtitles=subtitles))
    print(out)


def _load_story_pipeline(model: str | None) -> Any:
    from mugen_story.models.pipelines.pipeline_story import StoryPipeline
    from mugen_story.models.starters import starter
    from mugen_story.models.utils.devices import get_default_device

    return StoryPipeline.from_pretrained(model or starter("story")).to(get_default_device())
