"""The `quickstart`, `train`, `generate`, `convert` and `search` commands."""

import json
import re
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from mugen_story.allocator import keep_freed_memory
from mugen_story.errors import MugenStoryError, check_choice, check_prompts
from mugen_story.files import check_new_file, write_bytes
from mugen_story.limits import MAX_DURATION_SECONDS

from . import options
from .launching import run_on_all_ranks

_MODALITY_BY_SUFFIX = {".mp4": "video", ".wav": "audio", ".txt": "text"}
_DEFAULT_STORY_SECONDS = 3.2
_ALL_DIRECTIONS = ["-".join(pair) for pair in permutations(("text", "video", "audio"), 2)]
_RECIPE_HELP = (
    "YAML file, or a built-in recipe NAME-SIZE. Sizes tiny, cpu and paper: video-vqvae, audio-vqvae, generator, "
    "retriever, cvivit, story. Sizes tiny and cpu: video-tokenizer, ppo. Size gpu: video-tokenizer, generator, story. "
    "generator-finetune, story-finetune and video-tokenizer-finetune start from the starters, which were trained with "
    "the -starter recipes."
)


def quickstart(
    out: Annotated[Path, Option(help="Output directory for the data, the models and the page.")] = Path("quickstart"),
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Train a tokenizer and a GPT from scratch instead, in under 15 minutes.")
    ] = False,
    tiny: Annotated[
        bool, Option("--tiny", help="Run --from-scratch in seconds with minimal models, to test the installation.")
    ] = False,
) -> None:
    """Generate videos and a story, then fine-tune and evaluate a model, in five minutes. Rerun to resume."""
    keep_freed_memory()
    from .quickstart import run_quickstart

    print(f"Open {run_quickstart(out, from_scratch=from_scratch, tiny=tiny)}")


@run_on_all_ranks()
def train(
    context: Context,
    recipe: Annotated[str, Argument(help=_RECIPE_HELP)],
    output_dir: Annotated[
        Path, Option("--output-dir", "--output_dir", help="New output directory, or that of a run to resume.")
    ],
    data: Annotated[
        str | None, Option(help="Dataset of game clips, imported videos or stories. A GPT also accepts token shards.")
    ] = None,
    from_pretrained: Annotated[str | None, Option(help="Saved model to initialize from.")] = None,
    lora: Annotated[
        bool, Option("--lora", help="Fine-tune a LoRA adapter instead of all weights. --lora_r sets its rank.")
    ] = False,
    frames: Annotated[
        int | None, Option(help="Frames per clip for a video tokenizer or retriever. The paper uses 8, 16 and 32.")
    ] = None,
    size: Annotated[
        str | None, Option(help="Frame size for a video tokenizer or retriever: the shorter side, or HEIGHTxWIDTH.")
    ] = None,
    compression: Annotated[int | None, Option(help="Audio samples per token. The paper uses 128 to 1024.")] = None,
    directions: Annotated[
        str | None, Option(help="Directions of a generator: all, or a list such as text-video,video-audio.")
    ] = None,
    modalities: Annotated[
        str | None, Option(help="Modalities of a retriever: two or three of video,audio,text.")
    ] = None,
    texts: Annotated[str | None, Option(help="Caption types to train on: any of manual,auto,generated.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="Trained video tokenizer for a generator, story model or event reader.")
    ] = None,
    objective: Annotated[str | None, Option(help="Objective of a story model: gen, cont or mix.")] = None,
    datasets: Annotated[str | None, Option(help="Story datasets to train on, such as oops,uvo. Default: all.")] = None,
    unsplit: Annotated[bool, Option("--unsplit", help="Train a story model on unsplit captions.")] = False,
    downsampled: Annotated[bool, Option("--downsampled", help="Train on the down-sampled training set.")] = False,
    overrides: Annotated[
        list[str] | None, Option("--set", help="Recipe override KEY=VALUE, such as model.width=64. Repeatable.")
    ] = None,
    max_minutes: Annotated[
        float | None, Option(help="Time limit in minutes. The schedule is shortened to finish within it.")
    ] = None,
) -> None:
    """Train a model. Other flags are passed to TrainingArguments, such as --max_steps 500 --learning_rate 1e-3."""
    keep_freed_memory()
    from mugen_story.training.recipe import load_recipe

    direction_names = _ALL_DIRECTIONS if directions == "all" else options.split_list(directions or "")
    option_values = {
        "from_pretrained": from_pretrained,
        "model.frames": frames,
        "model.size": size and _parse_model_size(size),
        "model.compression": compression,
        "model.directions": [re.sub("->?", "->", name) for name in direction_names] or None,
        "model.modalities": modalities and options.split_list(modalities),
        "data.texts": texts and options.split_list(texts),
        "data.tokenizer": tokenizer,
        "data.objective": objective and objective.lower(),
        "data.datasets": datasets and options.split_list(datasets.lower()),
        "data.unsplit": unsplit or None,
        "data.config": "downsampled" if downsampled else None,
    }
    provided_values = {key: value for key, value in option_values.items() if value is not None}
    model_flags = [key.replace("model.", "--") for key in provided_values if key.startswith("model.")]
    if from_pretrained and model_flags:
        raise MugenStoryError(
            f"{', '.join(model_flags)} cannot be combined with --from-pretrained: a saved model keeps its own settings."
        )
    option_overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in provided_values.items()]
    loaded_recipe = load_recipe(recipe, option_overrides + (overrides or []))
    from mugen_story.training.run import train as run_recipe

    flags = [*context.args, *(["--lora"] if lora else [])]
    run = run_recipe(loaded_recipe, data, output_dir, flags=flags, max_minutes=max_minutes)
    print(f"{output_dir}: {run['summary']}")


def _parse_model_size(size: str) -> int | list[int]:
    from mugen_story.hub_datasets.videos.clip_format import parse_size

    height, width = parse_size(size)
    return [height, width] if "x" in size.lower() else height


def generate(
    out: Annotated[Path, Option(help="Output file. Its suffix selects the modality: .mp4, .wav or .txt.")],
    model: Annotated[
        str | None, Option(help="Directory or Hub id of a generator or story model. Default: the starter.")
    ] = None,
    text: options.Text = None,
    video: options.Video = None,
    audio: options.Audio = None,
    seed: options.Seed = 0,
    guidance_scale: options.Guidance = None,
    temperature: options.Temperature = None,
    top_k: Annotated[int | None, Option(help="Sample from the k most probable tokens. 0 disables the filter.")] = None,
    top_p: Annotated[float | None, Option(help="Cumulative probability for nucleus sampling.")] = None,
    precision: Annotated[str | None, Option(help="float32, bfloat16 or int8. Default: the fastest.")] = None,
    seconds: Annotated[float | None, Option(help="Video duration for a story model. Default: 3.2.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Generate text, video or audio from another of these modalities. Sampling options default to the model's."""
    input_count = sum(value is not None for value in (text, video, audio))
    if input_count != 1:
        raise MugenStoryError(f"Expected one input, got {input_count}. Pass one of --text, --video and --audio.")
    if text is not None:
        check_prompts(text)
    check_choice("output suffix", out.suffix.lower(), _MODALITY_BY_SUFFIX)
    check_new_file(out, overwrite)
    keep_freed_memory()
    from mugen_story.media import encode_audio, encode_mp4
    from mugen_story.models.pipelines.auto_pipeline import get_pipeline_class
    from mugen_story.models.pipelines.pipeline_story import StoryPipeline
    from mugen_story.models.starters import starter
    from mugen_story.models.utils.devices import get_default_device

    path = model or starter("generator")
    pipe = get_pipeline_class(path).from_pretrained(path).to(get_default_device())
    modality = _MODALITY_BY_SUFFIX[out.suffix.lower()]
    sampling_options: dict[str, Any] = {
        "seed": seed,
        "precision": precision,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "guidance_scale": guidance_scale,
    }
    if isinstance(pipe, StoryPipeline):
        if text is None or modality != "video":
            raise MugenStoryError(f"{path} is a story model, which turns text into video. Pass --text and an .mp4.")
        if seconds is not None and not 0 < seconds <= MAX_DURATION_SECONDS:
            raise MugenStoryError(f"seconds must be in (0, {MAX_DURATION_SECONDS}], got {seconds}.")
        frame_count = max(round((seconds or _DEFAULT_STORY_SECONDS) * pipe.fps), 1)
        chunks = pipe.stream([text], [frame_count], **sampling_options)
        write_bytes(out, encode_mp4((frame for chunk in chunks for frame in chunk.frames), pipe.fps))
        print(out)
        return

    if seconds is not None:
        raise MugenStoryError(f"{path} generates clips of a fixed duration. Omit --seconds, or pass a story model.")
    outputs = pipe(text=text, video=video, audio=audio, output=modality, **sampling_options)
    if modality == "video":
        # Input audio becomes the video's soundtrack.
        waveforms = outputs.audio if audio is None else pipe.create_processor("audio")(audio=audio)["audio"].numpy()
        content = encode_mp4(outputs.video[0], pipe.fps, None if waveforms is None else waveforms[0])
    elif modality == "audio":
        content = encode_audio(outputs.audio[0], "wav")
    else:
        content = f"{outputs.text[0]}\n".encode()
    write_bytes(out, content)
    print(outputs.text[0] if modality == "text" else out)


def convert(
    checkpoint: Annotated[Path, Argument(help="Official MUGEN checkpoint: a .ckpt, .pth.tar or .pt file.")],
    out: options.OutputDirectory,
    tokenizer: Annotated[
        Path | None, Option(help="BPE file for a GPT, or DistilBERT vocabulary for a retriever.")
    ] = None,
    vqvae: Annotated[list[Path] | None, Option(help="VQ-VAE checkpoint to use with a GPT. Repeatable.")] = None,
) -> None:
    """Convert an official MUGEN checkpoint to a directory that from_pretrained loads."""
    from mugen_story.models.conversion.convert import convert_checkpoint

    summary = convert_checkpoint(checkpoint, out, tokenizer_path=tokenizer, vqvae_paths=vqvae or ())
    print(f"{out}: {summary}")


def search(
    data: options.Dataset,
    model: options.Retrievers = None,
    text: options.Text = None,
    video: options.Video = None,
    audio: options.Audio = None,
    against: Annotated[
        str | None, Option(help="Modality to search: video, audio or text. Default: the first compatible one.")
    ] = None,
    split: Annotated[str | None, Option(help="Split to search. Default: all.")] = None,
    top: Annotated[int, Option(help="Number of results.")] = 5,
    art: options.ArtOverride = None,
) -> None:
    """Retrieve clips by text, video, audio or two of them. Prints the score, split, id, and auto-text or caption."""
    keep_freed_memory()
    from mugen_story.evaluation.search import search as search_clips

    hits = search_clips(
        data, model, text=text, video=video, audio=audio, against=against, split=split, top=top, art=art
    )
    for hit in hits:
        print(f"{hit.score:.2f}\t{hit.split}\t{hit.id}\t{hit.auto_text}")
