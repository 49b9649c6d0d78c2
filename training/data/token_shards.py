"""Token shards: a dataset's clips as token ids with captions, encoded once for generator training."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import datasets
import numpy as np
import orjson
import torch

from mugen_story.errors import MugenStoryError, check_choice, check_count, translate_save_errors
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.base import MISSING_AUDIO, ClipSource, MissingModalityError
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.shards.dataset import ShardFolder, open_dataset
from mugen_story.hub_datasets.shards.manifest import Manifest
from mugen_story.hub_datasets.shards.reader import Members, create_hf_dataset
from mugen_story.hub_datasets.shards.splits import select_rows
from mugen_story.hub_datasets.shards.writer import Sample, build_dataset, create_conversion_jobs
from mugen_story.media import decode_array, encode_array
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.utils.devices import create_autocast, get_default_device
from mugen_story.training.data.captions import TEXT_TYPES, CaptionSelector

from .clip_models import adapt_config
from .plan_labels import PLAN_SIZES, create_clip_plan

_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 64
_INPUT_FIELDS = ("size", "frames", "tracks", "samples")


class _ClipEncoder:
    """Encodes clips with one tokenizer. `array_specs` has the shape and dtype of each array that it returns."""

    def __init__(self, tokenizer: MediaTokenizer, source: ClipSource) -> None:
        self.tokenizer = tokenizer
        self.token_description = tokenizer.describe_tokens()
        id_dtype = np.min_scalar_type(self.token_description["vocab_size"] - 1)
        self.array_specs = {tokenizer.modality: (self.token_description["grid"], id_dtype)}
        if tokenizer.modality == "video" and source.has_game_state:
            self.array_specs["plan"] = [tokenizer.grid[0], len(PLAN_SIZES)], np.dtype(np.uint8)
        adapt_config(tokenizer.config, source)
        torch.nn.Module.to(tokenizer, get_default_device())

    def __call__(self, clips: list[Clip]) -> dict[str, np.ndarray]:
        tokenizer, config = self.tokenizer, self.tokenizer.config
        arrays = {}
        if "plan" in self.array_specs:
            step_count = tokenizer.grid[0]
            plans = [
                create_clip_plan(cast(Episode, clip.episode), clip.get_frame_indices(step_count)) for clip in clips
            ]
            arrays["plan"] = np.stack(plans)
        if tokenizer.modality == "video":
            media = np.stack([clip.read_video(config.size, config.frames) for clip in clips])
        else:
            waveforms = [clip.read_audio(config.tracks)[: config.samples] for clip in clips]
            media = MugenProcessor.from_model_config(config)(audio=waveforms)["audio"]
        with create_autocast(tokenizer.device):
            ids = tokenizer.encode(media)
        _, id_dtype = self.array_specs[tokenizer.modality]
        return arrays | {tokenizer.modality: ids.cpu().numpy().astype(id_dtype)}


def tokenize_dataset(
    source_path: PathLike,
    path: PathLike,
    tokenizer_paths: Sequence[PathLike],
    paraphrases: int = 3,
    art: Art | None = None,
) -> ShardFolder:
    """Encode the video, the audio or both of every clip, and write them as token shards.

    Args:
        source_path: A dataset of game clips or imported videos.
        path: The output directory. It also receives a copy of the tokenizers, so generator training needs nothing else.
        tokenizer_paths: A video tokenizer, an audio tokenizer, or one of each.
        paraphrases: The number of generated captions to store per game clip, from 0 to 100.
        art: An art pack to use instead of the dataset's.

    Returns:
        The new dataset.
    """
    check_count("paraphrases", paraphrases, 0, 100)
    source = open_clip_source(source_path, art).shards
    loaded_tokenizers = [
        load_model(tokenizer_path, MediaTokenizer, "video or audio tokenizer") for tokenizer_path in tokenizer_paths
    ]
    tokenizers = {
        tokenizer.modality: tokenizer
        for tokenizer in sorted(loaded_tokenizers, key=lambda tokenizer: tokenizer.modality)
    }
    if not loaded_tokenizers or len(tokenizers) < len(loaded_tokenizers):
        modalities = [tokenizer.modality for tokenizer in loaded_tokenizers]
        raise MugenStoryError(f"Expected one tokenizer for video, one for audio, or one of each, got {modalities}.")
    for tokenizer in loaded_tokenizers:  # checks each tokenizer's art against the dataset's
        clip_source = open_clip_source(source, art, tokenizer.config.art)
    if "audio" in tokenizers and not any(map(clip_source.contains_audio, source.manifest.get_split_sizes())):
        raise MissingModalityError(f"No clip of {source.location} has {MISSING_AUDIO}")
    encoders = {name: _ClipEncoder(tokenizer, clip_source) for name, tokenizer in tokenizers.items()}

    batch_size = _GPU_BATCH_SIZE if get_default_device().type == "cuda" else _CPU_BATCH_SIZE

    def encode_samples(samples: Iterable[Members]) -> Iterator[Sample]:
        remaining_clips = map(clip_source.create_clip, samples)
        while clips := list(islice(remaining_clips, batch_size)):
            arrays = {name: values for encode in encoders.values() for name, values in encode(clips).items()}
            for index, clip in enumerate(clips):
                metadata = clip.metadata | {"generated_texts": clip.generate_texts(paraphrases)}
                if not clip.has_audio:
                    metadata["has_audio"] = False
                files = {f"{name}.npy": encode_array(values[index]) for name, values in arrays.items()}
                yield Sample({"json": orjson.dumps(metadata), **files})

    members = _describe_members(encoders.values())
    tokens = {name: encoder.token_description for name, encoder in encoders.items()}
    build_plan: dict[str, Any] = {
        "dataset": source.digest,
        "art": clip_source.art_digest,
        "tokens": tokens,
        "paraphrases": paraphrases,
    }
    build_plan["inputs"] = {  # the ids depend on these config fields, which the tokenizer's fingerprint excludes
        name: {key: getattr(tokenizer.config, key, None) for key in _INPUT_FIELDS}
        for name, tokenizer in tokenizers.items()
    }
    manifest = Manifest(
        kind="tokens",
        art=clip_source.art,
        source=source.manifest.source,
        members=members,
        plan=build_plan,
        configs=source.manifest.configs,
    )
    jobs, row_count = create_conversion_jobs(source, encode_samples, source.manifest.get_split_sizes())
    tokenizer_writers = {
        f"{name}_tokenizer": partial(_save_tokenizer, tokenizer) for name, tokenizer in tokenizers.items()
    }
    worker_count = 1  # torch already uses every core
    return build_dataset(
        path, manifest, jobs, total=row_count, workers=worker_count, subdirectory_writers=tokenizer_writers
    )


def _save_tokenizer(tokenizer: MediaTokenizer, directory: Path) -> None:
    with translate_save_errors():
        tokenizer.save_pretrained(directory)


def _describe_members(encoders: Iterable[_ClipEncoder]) -> dict[str, Any]:
    """Return the `datasets` feature type of each file of a sample, in the manifest's notation."""
    members: dict[str, Any] = {"json": "json"}
    for encoder in encoders:
        for name, (shape, dtype) in encoder.array_specs.items():
            if len(shape) > 1:
                members[f"{name}.npy"] = {f"array{len(shape)}_d": {"shape": shape, "dtype": dtype.name}}
            else:
                members[f"{name}.npy"] = [dtype.name]
    return members


@dataclass
class TokenExamples:
    """A map-style dataset of token ids and captions, from `load_token_shards`.

    Args:
        dataset: The token shards.
        rows: From `load_tokens`.
        captions: Selects the types of caption.
    """

    dataset: ShardFolder
    rows: datasets.Dataset
    captions: CaptionSelector

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row, tokens = self.rows[index], self.dataset.manifest.plan["tokens"]
        arrays = {name: decode_array(row[name]).astype(np.int64) for name in row if name not in TEXT_TYPES}
        fingerprints = {f"{name}_tokenizer": description.get("tokenizer") for name, description in tokens.items()}
        return arrays | fingerprints | {"texts": self.captions.get_texts(row)}

    def iterate_texts(self) -> Iterator[str]:
        """Yield every stored caption."""
        return self.captions.iterate_texts(self.rows)

    def load_tokenizer(self, modality: str) -> MediaTokenizer:
        """Load a tokenizer that encoded the shards.

        Args:
            modality: "video" or "audio".

        Returns:
            The copy that the shards contain, in float32.
        """
        check_choice("tokenized modality", modality, self.dataset.manifest.plan["tokens"])
        path = self.dataset.get_subdirectory(f"{modality}_tokenizer")
        return load_model(path, MediaTokenizer, f"{modality} tokenizer", dtype=torch.float32)


def load_token_shards(
    path: PathLike | ShardFolder,
    split: str = "train",
    config: str = "default",
    texts: Sequence[str] = TEXT_TYPES,
    *,
    require_text: bool = True,
    require_audio: bool = False,
    revision: str | None = None,
    token: str | bool | None = None,
) -> TokenExamples:
    """Load the output of `data tokenize`, as rows for `GPTCollator`.

    Args:
        path: A directory or a Hub id.
        split, config, revision, token: As for `load_mugen`.
        texts: The types of caption: any of "manual", "auto" and "generated".
        require_text: Whether to exclude clips without a caption of those types.
        require_audio: Whether to exclude clips whose source video had no audio.

    Returns:
        A map-style dataset. A row has a list of `texts`. For each tokenized modality, it has int64 ids as `video` or
        `audio`, and the tokenizer's fingerprint as `video_tokenizer` or `audio_tokenizer`. Game video also has an int64
        `plan`. `load_tokenizer(modality)` returns a tokenizer, and `iterate_texts()` yields all captions.
    """
    dataset, captions = open_dataset(path, revision, token), CaptionSelector(texts)
    dataset.manifest.require_kind(("tokens",), dataset.location, "Pass the output of `data tokenize`.")
    rows = load_tokens(dataset, split, config, require_audio=require_audio)
    if require_text:
        rows = captions.filter_captioned_rows(rows, split, has_auto_text=dataset.manifest.art != "none")
    return TokenExamples(dataset, rows, captions)


def load_tokens(dataset: ShardFolder, split: str, config: str, require_audio: bool = False) -> datasets.Dataset:
    """Load a split of token shards for random access.

    Args:
        dataset: The output of `tokenize_dataset`.
        split: The split's name, with an optional slice.
        config: The config's name.
        require_audio: Whether to exclude clips whose source video had no audio, so that their tokens encode silence.

    Returns:
        Rows with each array as the bytes of an npy file, and a list of captions for each of `TEXT_TYPES`.
    """
    array_columns = {
        name.removesuffix(".npy"): datasets.Value("binary") for name in dataset.manifest.members if name != "json"
    }
    columns = array_columns | dict.fromkeys(TEXT_TYPES, datasets.List(datasets.Value("string")))
    features = datasets.Features(columns | {"has_audio": datasets.Value("bool")})
    shards, row_ranges = select_rows(dataset.manifest, split, config)
    rows: Any = create_hf_dataset(
        dataset, shards, _decode_token_row, features=features, streaming=False, row_ranges=row_ranges
    )
    if require_audio and not (has_audio := rows.data["has_audio"].to_numpy()).all():
        if not has_audio.any():
            raise MissingModalityError(f"No {split} clip of {dataset.location} has {MISSING_AUDIO}")
        rows = rows.select(np.flatnonzero(has_audio), keep_in_memory=True)
    return rows.remove_columns("has_audio")


def _decode_token_row(members: Members) -> dict[str, Any]:
    metadata = orjson.loads(members["json"])
    texts = {
        "manual": metadata["manual_texts"],
        "auto": [metadata["auto_text"]] if metadata["auto_text"] else [],
        "generated": metadata["generated_texts"],
    }
    arrays = {name.removesuffix(".npy"): content for name, content in members.items() if name.endswith(".npy")}
    return arrays | texts | {"has_audio": metadata.get("has_audio", True)}
