"""Retrieval of dataset clips by a text, video or audio query, or by two of them."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.evaluation.array_cache import ArrayCache
from mugen_story.evaluation.fingerprints import compute_component_fingerprints, hash_json
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.base import ClipSource
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import Shard
from mugen_story.models.loading import load_model, wrap_load_errors
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.retriever.configuration_retriever import MODALITIES
from mugen_story.models.retriever.modeling_retriever import MugenRetriever
from mugen_story.models.starters import starter
from mugen_story.models.utils.devices import create_autocast, get_default_device
from mugen_story.progress import create_progress_bar

_CACHE_VERSION = 1


class Hit(NamedTuple):
    """One search result.

    Args:
        score: Scaled cosine similarity to the query, summed over its modalities.
        id: Id of the clip.
        split: Split of the clip.
        auto_text: The clip's auto-text, or its caption if it has none.
        row: Index of the clip in `load_mugen` of that split.
    """

    score: float
    id: str
    split: str
    auto_text: str
    row: int


class _ClipEmbedder:
    """A retriever with its processor."""

    def __init__(self, path: PathLike) -> None:
        self.model = load_model(path, MugenRetriever, "retriever", dtype=torch.float32)
        with wrap_load_errors(path):
            self.processor = MugenProcessor.from_pretrained(str(self.model.name_or_path))
        self.fingerprint = hash_json([compute_component_fingerprints(self.model), self.processor.to_dict()])
        self.cache = ArrayCache("embeddings")
        torch.nn.Module.to(self.model, get_default_device())

    def has_modalities(self, *modalities: str) -> bool:
        return set(modalities) <= set(self.model.config.modalities)

    def preprocess(self, modality: str, values: Any) -> Any:
        return self.processor(**{modality: values})

    def embed(self, modality: str, values: Any) -> np.ndarray:
        inputs = self.processor.encode_texts(values) if modality == "text" else self.preprocess(modality, values)
        with self.model.use_eval_mode(), create_autocast(self.model.device):
            return self.model.embed(modality, inputs).cpu().numpy()

    def embed_shard(self, source: ClipSource, shard: Shard, modality: str, progress: Any) -> np.ndarray:
        """Embed a shard's clips. The result is cached by content and weights, so an interruption loses one shard."""
        key = json.dumps([_CACHE_VERSION, shard.sha256, self.fingerprint, modality, source.art, source.art_digest])
        embeddings: list[np.ndarray] = []

        def compute_embeddings() -> np.ndarray:
            values = (self._read_modality(clip, modality) for clip in source.iterate_clips(shard))
            while batch := list(islice(values, 2 if self.model.config.style == "paper" else 32)):
                embeddings.append(self.embed(modality, batch))
                progress.update(len(batch))
            return np.concatenate(embeddings)

        vectors = self.cache.get_or_compute(key, compute_embeddings)
        if not embeddings:
            progress.update(shard.rows)
        return vectors

    def _read_modality(self, clip: Clip, modality: str) -> Any:
        if modality == "video":
            return clip.read_video(self.model.config.size, self.model.config.frames)
        return clip.caption if modality == "text" else clip.read_audio()


def search(
    path: PathLike | ShardFolder,
    models: PathLike | Sequence[PathLike] | None = None,
    *,
    text: str | None = None,
    video: Any = None,
    audio: Any = None,
    against: str | None = None,
    split: str | None = None,
    top: int = 5,
    art: Art | None = None,
) -> list[Hit]:
    """Find the clips that are most similar to a query.

    The query has one or two of `text`, `video` and `audio`. With two, their scaled similarities are added.

    Args:
        path: A clip dataset, as a directory, Hub id or `ShardFolder`.
        models: One joint retriever, or pairwise ones as an ensemble. Defaults to the starter.
        text: A text query.
        video: A video query, as one file or array.
        audio: An audio query, as one file or array.
        against: The modality of the clips to compare with. Defaults to video if the models support it.
        split: The split to search. Defaults to all.
        top: Maximum number of results.
        art: Art pack to render the clips with, instead of the default.

    Returns:
        The hits, in descending order of score.
    """
    query = {name: value for name, value in zip(MODALITIES, (video, audio, text)) if value is not None}
    if not 1 <= len(query) <= 2:
        raise MugenStoryError(f"The query must have one or two of text, video and audio, got {len(query)} modalities.")
    check_count("top", top, 1, 10_000)
    source = open_clip_source(path, art)
    data = source.shards
    splits = [split] if split else list(data.manifest.get_split_sizes())
    shards = data.check_sizes([shard for name in splits for shard in data.manifest.select(name)])
    models = models or starter("retriever")
    retrievers = [
        _ClipEmbedder(model_path) for model_path in ([models] if isinstance(models, str | os.PathLike) else models)
    ]
    against, retriever_by_modality = _assign_retrievers(retrievers, query, against)
    for retriever in retriever_by_modality.values():
        if not source.has_game_state and retriever.model.config.art not in (None, source.art):
            raise MugenStoryError(
                f"The retriever was trained on the game, and {data.location} contains imported videos. "
                "Train one on them with `train retriever-cpu`, and pass it as --model."
            )

    query_vectors: dict[_ClipEmbedder, np.ndarray] = {}  # summed per retriever, so a joint model scans the clips once
    for modality, retriever in retriever_by_modality.items():
        with retriever.model.use_eval_mode():
            vector = retriever.model.embed(modality, retriever.preprocess(modality, [query[modality]]))[0]
            scaled = (vector * retriever.model.scale(modality, against)).cpu().numpy()
            query_vectors[retriever] = query_vectors.get(retriever, 0) + scaled
    scores = np.zeros(sum(shard.rows for shard in shards), np.float32)
    with create_progress_bar(f"Embedding {against}", len(scores) * len(query_vectors)) as bar:
        for retriever, query_vector in query_vectors.items():
            source = open_clip_source(data, art, retriever.model.config.art)
            shard_scores = [retriever.embed_shard(source, shard, against, bar) @ query_vector for shard in shards]
            scores += np.concatenate(shard_scores)
    return _collect_hits(source, splits, scores, top)


def _assign_retrievers(
    retrievers: list[_ClipEmbedder], query: Mapping[str, Any], against: str | None
) -> tuple[str, dict[str, _ClipEmbedder]]:
    """Return the target modality, and for each query modality the first retriever that supports the pair."""
    if against is not None:
        check_choice("modality", against, MODALITIES)
    for target in [against] if against else MODALITIES:
        retriever_by_modality = {
            name: retriever
            for name in query
            for retriever in reversed(retrievers)
            if retriever.has_modalities(name, target)
        }
        if len(retriever_by_modality) == len(query):
            return target, retriever_by_modality
    supported = "; ".join(" and ".join(retriever.model.config.modalities) for retriever in retrievers)
    raise MugenStoryError(
        f"The models support {supported}, so they cannot compare {' and '.join(query)} with "
        f"{against or 'the clips'}. Add a --model for that pair, or use a joint one."
    )


def _collect_hits(source: ClipSource, splits: list[str], scores: np.ndarray, top: int) -> list[Hit]:
    top_indices = np.argsort(-scores, kind="stable")[:top].tolist()
    hits, offset = {}, 0
    for split in splits:
        for row, members in source.shards.read_rows(split, [index - offset for index in top_indices]).items():
            clip = source.create_clip(members)
            hits[offset + row] = Hit(float(scores[offset + row]), clip.id, split, clip.auto_text or clip.caption, row)
        offset += source.shards.manifest.get_split_sizes()[split]
    return [hits[index] for index in top_indices]
