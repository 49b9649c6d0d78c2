"""Evaluation of metrics over cases and systems, with jackknife confidence intervals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.intervals import (
    JACKKNIFE_GROUP_COUNT,
    Interval,
    assign_clusters,
    compute_clustered_interval,
)
from mugen_story.evaluation.statistics import compute_mean_and_std, describe_frechet_bias
from mugen_story.progress import map_rows

from .cases import Case, Cases, Media, System

GROUND_TRUTH = "ground truth"

Statistic = Callable[[np.ndarray, np.ndarray], float]  # (a system's rows, the ground truth's rows) -> score
_TableKey = tuple[str, int, str]  # (system name, sample index, metric name)


def compute_finite_mean(values: np.ndarray, reference: np.ndarray) -> float:
    """Average the finite values. This is the default `Statistic`.

    Args:
        values: A system's rows.
        reference: The ground truth's rows, which are ignored.

    Returns:
        The mean, or NaN if no value is finite.
    """
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else np.nan


class CorpusScores(NamedTuple):
    """The result of a metric's corpus-level pass.

    Args:
        values: Replacement rows, one per measured row.
        statistic: Scores any subset of `values`.
        row_scores: The score of each row, for ranking examples.
    """

    values: np.ndarray
    statistic: Statistic
    row_scores: np.ndarray


@dataclass(frozen=True)
class Metric:
    """A metric, as a measurement of each output and a statistic over the resulting rows.

    Args:
        name: Its name in the report.
        backbone: An object with `name` and `digest` that identifies the model used, or None.
        measure: Maps a case and an output to rows of shape `(row_count, ...)`.
        statistic: Reduces the rows of all cases to the score.
        granularity: Whether a row describes a frame, a sentence or the output as a whole.
        unit: Display unit. Values are stored unscaled, as fractions and seconds.
        higher_is_better: The direction of improvement.
        compares_sets: Whether it is a distance between distributions, which needs at least two rows.
        is_frechet: Whether it is a Frechet distance, which gets a note on small sets.
        bounds: The lowest and highest possible score.
        get_row_range: Maps the score and the ground truth's rows to the range of one row's contribution to the score,
            which sets the minimum width of the confidence interval. It defaults to `bounds`, which must then be finite.
        score_corpus: For a metric that depends on all rows at once, such as CIDEr, a pass over them whose result
            replaces the rows and `statistic`.
    """

    name: str
    backbone: Any
    measure: Callable[[Case, Media], Any]
    _: KW_ONLY
    statistic: Statistic = compute_finite_mean
    granularity: Literal["frame", "sentence", "output"] = "output"
    unit: Literal["%", "ms", ""] = "%"
    higher_is_better: bool = True
    compares_sets: bool = False
    is_frechet: bool = False
    bounds: Interval = (0, 1)
    get_row_range: Callable[[float, np.ndarray], Interval] | None = None
    score_corpus: Callable[[np.ndarray], CorpusScores] | None = None


class MeasurementTable(NamedTuple):
    """The rows of one metric for one system and sample index.

    Args:
        values: Measurements of shape `(row_count, ...)`.
        case_indices: The case of each row.
        sentence_indices: The sentence of each row, or -1 for a row that describes the entire output.
    """

    values: np.ndarray
    case_indices: np.ndarray
    sentence_indices: np.ndarray


class Estimate(NamedTuple):
    """A score with its confidence interval.

    Args:
        per_sample: The score of each sample index, over all cases.
        replicates: The score with each group of cases left out in turn, averaged over sample indices.
        interval: The 95% confidence interval, or NaN where there is none.
        row_count: Number of cases with a measurement that the score counts.
        counted_fraction: The mean over all cases of the fraction of their measurements that the score counts.
    """

    per_sample: list[float]
    replicates: np.ndarray
    interval: Interval
    row_count: int
    counted_fraction: float

    @property
    def value(self) -> float:
        """The mean of `per_sample`."""
        return compute_mean_and_std(self.per_sample)[0]


class RankedOutput(NamedTuple):
    """One entry of `Scorer.rank_outputs`.

    Args:
        score: The output's score on the first ranking metric.
        case_index: Index of its case.
        sample_index: Index of the sample.
    """

    score: float
    case_index: int
    sample_index: int


class _CaseInfo(NamedTuple):
    """The fields of a `Case` that are kept after its media are released."""

    id: str
    labels: Sequence[Sequence[str]]
    group: str
    frames_per_text: Sequence[int]


def _measure_cases(
    cases: Cases, systems: Sequence[System], metrics: Sequence[Metric]
) -> tuple[dict[_TableKey, MeasurementTable], list[_CaseInfo]]:
    """Measure every output with every metric. The cases are divided among the ranks."""
    output_keys = [(system, sample_index) for system in systems for sample_index in range(system.sample_count)]

    def measure_case(case_index: int) -> tuple[_CaseInfo, list[np.ndarray]]:
        case = cases[case_index]
        outputs = (system.get_output(case_index, case, sample_index) for system, sample_index in output_keys)
        measurements = [np.asarray(metric.measure(case, media)) for media in outputs for metric in metrics]
        return _CaseInfo(case.id, case.labels, case.group, case.frames_per_text), measurements

    chunks: dict[_TableKey, list[MeasurementTable]] = defaultdict(list)
    case_infos = []
    for case_index, (info_fields, measurements) in enumerate(map_rows(measure_case, len(cases), "Scoring")):
        info = _CaseInfo(*info_fields)  # other ranks send it as a JSON list
        case_infos.append(info)
        sentences = np.arange(len(info.frames_per_text))
        indices_by_granularity = {"frame": sentences.repeat(info.frames_per_text), "sentence": sentences}
        for ((system, sample_index), metric), values in zip(product(output_keys, metrics), measurements):
            sentence_indices = indices_by_granularity.get(metric.granularity, np.full(len(values), -1))
            chunk = MeasurementTable(values, np.full(len(values), case_index), sentence_indices)
            chunks[system.name, sample_index, metric.name].append(chunk)
    tables = {key: MeasurementTable(*map(np.concatenate, zip(*chunks.pop(key)))) for key in list(chunks)}
    return tables, case_infos


class Scorer:
    """Measures every output once, on construction, and computes scores on subsets of the measurements.

    Args:
        cases: The cases.
        systems: The systems, with distinct names. The first must be the ground truth.
        metrics: The metrics.
        reference_cases: Other cases whose ground truth the set distances compare with, instead of that of `cases`.
    """

    def __init__(
        self,
        cases: Cases,
        systems: Sequence[System],
        metrics: Sequence[Metric],
        reference_cases: Cases | None = None,
    ) -> None:
        set_metrics = [metric for metric in metrics if metric.compares_sets]
        if len(cases) < 2 and set_metrics:
            raise MugenStoryError(
                f"{set_metrics[0].name} compares sets and requires at least 2 rows, got {len(cases)}."
            )
        if len({system.name for system in systems}) < len(systems):
            raise MugenStoryError("The model's name is also the name of a baseline. Pass a different --name.")
        self.cases, self.systems, self.metrics = cases, systems, metrics
        self.tables, case_infos = _measure_cases(cases, systems, metrics)
        self.ids = [info.id for info in case_infos]
        self.labels = [info.labels for info in case_infos]
        self.clusters = assign_clusters([info.group for info in case_infos])
        self.groups = self.clusters % JACKKNIFE_GROUP_COUNT
        self.references = {metric.name: self.tables[GROUND_TRUTH, 0, metric.name] for metric in metrics}
        if reference_cases:
            reference_tables, _ = _measure_cases(reference_cases, systems[:1], set_metrics)
            self.references |= {name: table for (_, _, name), table in reference_tables.items()}
        self._corpus_scores: dict[_TableKey, CorpusScores] = {}

    def _prepare_table(
        self, system: System, sample_index: int, metric: Metric
    ) -> tuple[MeasurementTable, Statistic, np.ndarray | None]:
        """Return the table, its statistic, and the score of each row if rows have scalar scores."""
        table = self.tables[key := (system.name, sample_index, metric.name)]
        if metric.score_corpus is None:
            return table, metric.statistic, table.values if table.values.ndim == 1 else None
        if key not in self._corpus_scores:
            self._corpus_scores[key] = metric.score_corpus(table.values)
        corpus = self._corpus_scores[key]
        return table._replace(values=corpus.values), corpus.statistic, corpus.row_scores

    def _score_subset(
        self, system: System, metric: Metric, get_row_mask: Callable[[MeasurementTable], np.ndarray]
    ) -> list[float]:
        """Return the score of each sample index on the masked rows, or NaN where there are too few."""
        reference_table = self.references[metric.name]
        min_row_count = 2 if metric.compares_sets else 1
        scores = []
        for sample_index in range(system.sample_count):
            table, statistic, _ = self._prepare_table(system, sample_index, metric)
            values = table.values[get_row_mask(table)]
            reference = reference_table.values[get_row_mask(reference_table)]
            scores.append(statistic(values, reference) if min(len(values), len(reference)) >= min_row_count else np.nan)
        return scores

    def estimate_score(self, system: System, metric: Metric) -> Estimate:
        """Score a system on all cases, and with each jackknife group left out.

        Args:
            system: One of `systems`.
            metric: One of `metrics`.

        Returns:
            The scores, their confidence interval and the number of cases that they count.
        """

        def score_without_group(group: int) -> list[float]:
            return self._score_subset(system, metric, lambda table: self.groups[table.case_indices] != group)

        per_sample = score_without_group(-1)  # no case is in this group
        replicates = np.array([np.mean(score_without_group(group)) for group in range(self.groups.max() + 1)])
        score = compute_mean_and_std(per_sample)[0]
        case_indices, is_counted = self._find_counted_rows(system, metric)
        counted_cases = case_indices[is_counted]
        row_range = metric.get_row_range(score, self.references[metric.name].values) if metric.get_row_range else None
        counts, totals = (np.bincount(indices, minlength=len(self.cases)) for indices in (counted_cases, case_indices))
        return Estimate(
            per_sample=per_sample,
            replicates=replicates,
            interval=compute_clustered_interval(
                score, replicates, self.clusters[counted_cases], metric.bounds, row_range
            ),
            row_count=int(np.count_nonzero(counts)),
            counted_fraction=float((counts / totals.clip(min=1)).mean()),
        )

    def _find_counted_rows(self, system: System, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        """Return the case index of each measurement, and whether it is counted: a scalar must be finite."""
        tables = [self.tables[system.name, index, metric.name] for index in range(system.sample_count)]
        masks = [
            np.isfinite(values) if values.ndim == 1 and values.dtype.kind == "f" else np.ones(len(values), bool)
            for values, _, _ in tables
        ]
        return np.concatenate([table.case_indices for table in tables]), np.concatenate(masks)

    def score_label(self, system: System, label: str) -> dict[str, float]:
        """Score a system on the frames and sentences with a label, and on the outputs that have it anywhere.

        Args:
            system: One of `systems`.
            label: A diagnostic label.

        Returns:
            The number of labeled sentences under "sentences", and each metric's mean over sample indices.
        """
        # The last column stands for the entire output, whose rows have the sentence index -1.
        has_label = np.zeros((len(self.labels), max(map(len, self.labels)) + 1), bool)
        for case_index, sentences in enumerate(self.labels):
            has_label[case_index, : len(sentences)] = [label in sentence_labels for sentence_labels in sentences]
        has_label[:, -1] = has_label.any(1)

        def get_row_mask(table: MeasurementTable) -> np.ndarray:
            return has_label[table.case_indices, table.sentence_indices]

        scores = {
            metric.name: float(np.mean(self._score_subset(system, metric, get_row_mask))) for metric in self.metrics
        }
        return {"sentences": int(has_label[:, :-1].sum())} | scores

    def rank_outputs(self, system: System, metrics: Sequence[Metric]) -> list[RankedOutput]:
        """Sort a system's outputs by their mean row score, in descending order.

        Args:
            system: One of `systems`.
            metrics: Metrics with scalar rows. The first is the sort key, and the others break ties.

        Returns:
            The outputs that have a finite score on all `metrics`.
        """
        sort_keys = []
        for sample_index in range(system.sample_count):
            case_scores = [self._average_by_case(system, sample_index, metric) for metric in metrics]
            sort_keys += [
                (scores, case_index, sample_index)
                for case_index, scores in enumerate(zip(*case_scores))
                if np.isfinite(scores).all()
            ]
        return [
            RankedOutput(scores[0], case_index, sample_index)
            for scores, case_index, sample_index in sorted(sort_keys, reverse=True)
        ]

    def _average_by_case(self, system: System, sample_index: int, metric: Metric) -> np.ndarray:
        """Return the mean of each case's finite row scores, or NaN if it has none."""
        table, _, row_scores = self._prepare_table(system, sample_index, metric)
        assert row_scores is not None
        is_finite = np.isfinite(row_scores)
        case_indices = table.case_indices[is_finite]
        sums = np.bincount(case_indices, weights=row_scores[is_finite], minlength=len(self.cases))
        counts = np.bincount(case_indices, minlength=len(self.cases))
        return np.where(counts, sums / counts.clip(min=1), np.nan)

    def collect_notes(self) -> list[str]:
        """Describe the sentences that a metric does not count, and the small-sample bias of the Frechet distances.

        Returns:
            One note per affected metric.
        """
        shapes = {
            metric.name: self.references[metric.name].values.shape for metric in self.metrics if metric.is_frechet
        }
        notes = [f"{name}: {note}" for name, shape in shapes.items() if (note := describe_frechet_bias(*shape))]
        for metric in self.metrics:
            _, is_counted = self._find_counted_rows(self.systems[0], metric)
            if metric.granularity == "sentence" and not is_counted.all():
                notes.append(
                    f"{metric.name}: {(~is_counted).sum():,} of {len(is_counted):,} sentences describe no event that "
                    "the parser recognizes. The score, its interval, its rows and its coverage exclude them."
                )
        return notes
