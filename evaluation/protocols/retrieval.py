"""MUGEN's retrieval protocol: recall for each target modality, queried by each other modality and by both."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.intervals import JACKKNIFE_GROUP_COUNT, assign_clusters, compute_clustered_interval
from mugen_story.evaluation.samples import get_display_name
from mugen_story.evaluation.sampling import select_evenly_spaced_indices
from mugen_story.evaluation.statistics import recall_per_query
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.configuration_utils import get_height_width
from mugen_story.models.retriever.configuration_retriever import MODALITIES
from mugen_story.pages import Section
from mugen_story.progress import map_rows

from .backbone_loading import load_backbones
from .cases import Cases
from .clips import DEFAULT_SIZE, create_clip_cases
from .features import FeatureCache
from .report import Report
from .report_builder import ENGINE_NOTE, EXAMPLE_COUNT, encode_comparison_video, hash_ids, serialize_score
from .scoring import Estimate

RECALL_CUTOFFS = (1, 5, 10)
_QUERY_BATCH_SIZE = 1024
_Embeddings = dict[tuple[int, str], np.ndarray]  # (retriever index, modality) -> (clip_count, embedding_size)


class _SimilarityTerm(NamedTuple):
    """One query modality's contribution to the similarity: `scale * queries @ candidates.T`."""

    scale: float
    queries: np.ndarray
    candidates: np.ndarray


class _RetrievalResult(NamedTuple):
    """For each query: the hit at each cutoff, the top candidate, and the softmax probability of the correct one."""

    hits: dict[int, np.ndarray]
    top_indices: np.ndarray
    correct_probs: np.ndarray


def evaluate_retrieval(
    data: PathLike | ShardFolder,
    models: Sequence[PathLike] | None = None,
    split: str = "test",
    *,
    name: str | None = None,
    limit: int | None = None,
    art: Art | None = None,
    size: int | None = None,
    use_cache: bool = True,
) -> Report:
    """Measure recall at 1, 5 and 10 among the clips of a split. A two-modality query adds its scaled similarities.

    Args:
        data: A clip dataset, as a directory, Hub id or `ShardFolder`.
        models: One joint retriever, or pairwise ones as an ensemble. Defaults to the starter.
        split: The split whose clips are both the queries and the candidates.
        name: The model's name in the report. Defaults to "starter", "ensemble" or the name of its directory.
        limit: Maximum number of clips, evenly spaced.
        art: Art pack to render the clips with, instead of the default.
        size: Frame size at which the clips are read. Defaults to that of imported videos. For the game it defaults
            to 256 if a retriever has `style="paper"`, and otherwise to 128.
        use_cache: Whether to cache features on disk.

    Returns:
        The report, with chance level as the baseline.
    """
    clips, features = open_clip_source(data, art), FeatureCache(use_cache)
    if not (models or clips.has_game_state):
        raise MugenStoryError("The default retriever was trained on the game. Pass one for these videos as --model.")
    retrievers: Any = load_backbones([f"retriever={path}" for path in models or ()], ["retriever"], clips.art)
    needs_text = any("text" in retriever.modalities for retriever in retrievers)
    eligible_clips = clips.load_clips_with(split, {"text"} if needs_text else set())
    split_size = clips.shards.manifest.get_split_sizes()[split]
    rows = select_evenly_spaced_indices(len(eligible_clips), limit)
    if len(rows) < 2:
        raise MugenStoryError(f"Retrieval requires at least two clips, got {len(rows)}.")
    frame_count = max(retriever.config.frames for retriever in retrievers)
    has_paper_style = any(retriever.config.style == "paper" for retriever in retrievers)
    height, width = get_height_width(size or clips.size or (256 if has_paper_style else DEFAULT_SIZE))
    cases = create_clip_cases(eligible_clips, rows, size=(height, width), frame_count=frame_count)
    ids, group_names, embeddings = _embed_cases(cases, retrievers, features)

    if not name:
        name = "starter" if not models else "ensemble" if len(retrievers) > 1 else get_display_name(models[0])
    fingerprints = retrievers[0].fingerprints
    if len(retrievers) > 1:
        fingerprints = {f"model {index}": retriever.fingerprints["model"] for index, retriever in enumerate(retrievers)}
    metadata = {
        "protocol": "retrieval",
        "dataset": clips.shards.digest,
        "split": split,
        "art": clips.art,
        "size": f"{width}x{height}",
        "fps": clips.get_frame_rate(frame_count),
        "rows": len(rows),
        "coverage": len(rows) / split_size,
        "ids": hash_ids(ids),
        "fingerprints": {name: fingerprints},
    }
    notes = [ENGINE_NOTE] if clips.shards.manifest.source == "engine" else []
    notes.append("The rows are also the candidates, so recall is comparable only at the same row count.")
    if not clips.has_game_state and len(set(group_names)) < len(group_names):
        notes.append("Only a query's own clip is a hit, not the other clips of its video that share its caption.")
    report = Report(
        title="MUGEN: retrieval",
        about=metadata,
        metrics={},
        scores={name: {}, "chance": {}},
        baselines=["chance"],
        notes=notes,
    )

    clusters = assign_clusters(group_names)
    model_description = ", ".join(f"{retriever.name} {retriever.digest}" for retriever in retrievers)
    terms_by_task = _build_tasks(retrievers, embeddings)
    for task, terms in terms_by_task.items():
        result = _retrieve_candidates(terms)
        for k in RECALL_CUTOFFS:
            metric_name = f"{task}, recall at {k}"
            report.metrics[metric_name] = {"backbone": None, "weights": None, "unit": "%", "higher_is_better": True}
            report.scores[name][metric_name] = serialize_score(
                estimate_recall(result.hits[k], clusters), backbone_name=model_description, metadata=metadata
            )
            random_baseline = Estimate(
                [min(k / len(rows), 1)], np.empty(0), (np.nan, np.nan), len(rows), 1.0
            )  # it is exact
            report.scores["chance"][metric_name] = serialize_score(
                random_baseline, backbone_name=None, metadata=metadata
            )
        # Examples come from "text to video", or else from the first task that retrieves video.
        is_preferred = task.startswith("text") or "text to video" not in terms_by_task
        if not report.sections and task.endswith("to video") and is_preferred:
            report.sections = _build_example_sections(task, cases, result)
    return report


def _embed_cases(
    cases: Cases, retrievers: Sequence[Any], features: FeatureCache
) -> tuple[Sequence[str], Sequence[str], _Embeddings]:
    """Return the ids and groups of the cases, and their embeddings in every modality of every retriever."""
    keys = [(index, modality) for index, retriever in enumerate(retrievers) for modality in retriever.modalities]

    def embed_case(case_index: int) -> tuple[Any, ...]:
        case = cases[case_index]
        vectors = (
            features.get_text_features(retrievers[index], case.texts, case.reference)[0]
            if modality == "text"
            else features.get_media_features(retrievers[index], modality, case.reference)
            for index, modality in keys
        )
        return case.id, case.group, *vectors

    ids, group_names, *columns = zip(*map_rows(embed_case, len(cases), "Embedding"))
    return ids, group_names, dict(zip(keys, map(np.stack, columns)))


def _build_tasks(retrievers: Sequence[Any], embeddings: _Embeddings) -> dict[str, list[_SimilarityTerm]]:
    """Return the terms of each task, such as "text to video". The first retriever that supports a pair serves it."""
    terms_by_task: dict[str, list[_SimilarityTerm]] = {}
    for target in MODALITIES:
        term_by_source = {
            source: _SimilarityTerm(
                retriever.get_logit_scale(source, target), embeddings[index, source], embeddings[index, target]
            )
            for index, retriever in reversed(list(enumerate(retrievers)))
            for source in MODALITIES
            if source != target and {source, target} <= set(retriever.modalities)
        }
        sources = sorted(term_by_source)
        terms_by_task |= {f"{source} to {target}": [term_by_source[source]] for source in sources}
        if len(sources) == 2:
            terms_by_task[f"{' and '.join(sources)} to {target}"] = list(term_by_source.values())
    return terms_by_task


def _retrieve_candidates(terms: list[_SimilarityTerm]) -> _RetrievalResult:
    hits: dict[int, list[np.ndarray]] = {k: [] for k in RECALL_CUTOFFS}
    top_indices, correct_probs = [], []
    for start in range(0, len(terms[0].queries), _QUERY_BATCH_SIZE):
        batch = slice(start, start + _QUERY_BATCH_SIZE)
        scores = np.sum([term.scale * term.queries[batch] @ term.candidates.T for term in terms], 0)
        for k in RECALL_CUTOFFS:
            hits[k].append(recall_per_query(scores, k, query_offset=start))
        top_indices.append(scores.argmax(1))
        correct_probs.append(1 / np.exp((scores - scores.diagonal(start)[:, None]).clip(max=50)).sum(1))
    return _RetrievalResult(
        hits={k: np.concatenate(batches) for k, batches in hits.items()},
        top_indices=np.concatenate(top_indices),
        correct_probs=np.concatenate(correct_probs),
    )


def estimate_recall(hits: np.ndarray, clusters: np.ndarray) -> Estimate:
    """Compute a recall with its confidence interval.

    Args:
        hits: The result of `recall_per_query`, of shape `(query_count,)`.
        clusters: The result of `assign_clusters` for the queries.

    Returns:
        The estimate.
    """
    groups, recall = clusters % JACKKNIFE_GROUP_COUNT, float(hits.mean())
    replicates = np.array([hits[groups != group].mean() for group in np.unique(groups)] if groups.any() else [np.nan])
    return Estimate(
        [recall], replicates, compute_clustered_interval(recall, replicates, clusters, (0, 1)), len(hits), 1.0
    )


def _build_example_sections(task: str, cases: Cases, result: _RetrievalResult) -> list[Section]:
    ranking, sections = np.argsort(-result.correct_probs, kind="stable"), []
    text = "The top result is on the left, and the correct clip on the right."
    for title, order in (("Best", ranking), ("Worst", ranking[::-1])):
        videos = []
        for index in order[:EXAMPLE_COUNT].tolist():
            case, retrieved = cases[index], cases[int(result.top_indices[index])]
            videos.append((case.texts[0], encode_comparison_video(case, retrieved.reference)))
        sections.append(Section(f"{title} queries, {task}", text, videos=videos, wide_videos=True))
    return sections
