"""Aggregation of votes into majority answers, win rates, inter-rater agreement and per-rater statistics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from statistics import mean, median
from typing import Any

from mugen_story.evaluation.intervals import compute_wilson_interval

from .storage import Study
from .tasks import CAPTION, TASKS
from .votes import FIRST, SECOND, TIE, Vote

OUTCOMES = (FIRST, TIE, SECOND)


def get_majority_answer(answers: Sequence[str]) -> str:
    """Return the answer that more than half of the raters gave.

    Args:
        answers: One answer per rater. Must not be empty.

    Returns:
        The majority answer, or `TIE` if there is none.
    """
    ((answer, count),) = Counter(answers).most_common(1)
    return answer if 2 * count > len(answers) else TIE


def compute_agreement(item_answers: Sequence[Sequence[str]]) -> tuple[float | None, float | None]:
    """Compute the inter-rater agreement on one question.

    Args:
        item_answers: For each item, one answer per rater. All items must have the same number of answers.

    Returns:
        The mean fraction of rater pairs that agree on an item, and Fleiss' kappa. Both are None without items or with
        fewer than two raters. Kappa is also None if all answers are equal.
    """
    if not item_answers or (rater_count := len(item_answers[0])) < 2:
        return None, None
    pair_count = rater_count * (rater_count - 1)
    observed = mean(
        sum(count * (count - 1) for count in Counter(answers).values()) / pair_count for answers in item_answers
    )
    answer_counts = Counter(answer for answers in item_answers for answer in answers)
    expected = sum((count / answer_counts.total()) ** 2 for count in answer_counts.values())
    kappa = (observed - expected) / (1 - expected) if len(answer_counts) > 1 else None
    return observed, kappa


def select_fully_rated_items(study: Study, votes: Sequence[Vote]) -> dict[int, list[Vote]]:
    """Select the items that have at least `study.raters` votes.

    Args:
        study: The study that `votes` belong to.
        votes: Votes in submission order.

    Returns:
        The first `study.raters` votes by item index. Surplus votes, which concurrent raters can add, are dropped.
    """
    return {
        item_index: item_votes[: study.raters]
        for item_index, item_votes in _group_votes_by_item(votes).items()
        if len(item_votes) >= study.raters
    }


def aggregate_votes(study: Study, votes: Sequence[Vote]) -> list[dict[str, Any]]:
    """Compute win rates and agreement over the fully rated items.

    Args:
        study: The study that `votes` belong to.
        votes: Votes in submission order.

    Returns:
        The report's `results`: one dict per task, pair of systems and question. Each of `OUTCOMES` maps to its
        `count`, its `rate` and the `low` and `high` bounds of the rate.
    """
    rated_items = select_fully_rated_items(study, votes)
    comparisons = defaultdict(list)
    for item_index, item in enumerate(study.items):
        if item.sides:
            comparisons[item.task, *item.names].append(item_index)

    results = []
    for (task, first_name, second_name), item_indices in comparisons.items():
        item_votes = [rated_items[index] for index in item_indices if index in rated_items]
        for question in TASKS[task].questions:
            item_answers = [[vote.answers[question] for vote in group] for group in item_votes]
            outcome_counts = Counter(map(get_majority_answer, item_answers))
            agreement, kappa = compute_agreement(item_answers)
            results.append(
                {
                    "task": task,
                    "names": [first_name, second_name],
                    "question": question,
                    "items": len(item_indices),
                    "rated": len(item_answers),
                    "agreement": agreement,
                    "kappa": kappa,
                    **{outcome: _estimate_rate(outcome_counts[outcome], len(item_answers)) for outcome in OUTCOMES},
                }
            )
    return results


def compute_rater_statistics(votes: Sequence[Vote]) -> list[dict[str, Any]]:
    """Compute the statistics that identify a careless rater: response time, position bias and disagreement.

    Args:
        votes: The votes of all raters.

    Returns:
        One dict per rater, sorted by name: `rater`, the number of `items`, the median `seconds` per item, the fraction
        of non-tie choices that were on the `left`, the `agreement` with other raters, and the mean number of `words`
        per caption. The last three are None without data.
    """
    votes_by_item = _group_votes_by_item(votes)
    statistics = []
    for rater, group in groupby(sorted(votes, key=attrgetter("rater")), attrgetter("rater")):
        rater_votes = list(group)
        choices = [
            (vote, question, answer)
            for vote in rater_votes
            for question, answer in vote.answers.items()
            if question != CAPTION
        ]
        observations: dict[str, Sequence[int]] = {
            "left": [(answer == FIRST) != vote.swapped for vote, _, answer in choices if answer != TIE],
            "agreement": [
                other_vote.answers[question] == answer
                for vote, question, answer in choices
                for other_vote in votes_by_item[vote.item]
                if other_vote.rater != rater
            ],
            "words": [len(vote.answers[CAPTION].split()) for vote in rater_votes if CAPTION in vote.answers],
        }
        means = {name: sum(values) / len(values) if values else None for name, values in observations.items()}
        median_seconds = median(vote.response_seconds for vote in rater_votes)
        statistics.append({"rater": rater, "items": len(rater_votes), "seconds": median_seconds, **means})
    return statistics


def _group_votes_by_item(votes: Sequence[Vote]) -> dict[int, list[Vote]]:
    votes_by_item = defaultdict(list)
    for vote in votes:
        votes_by_item[vote.item].append(vote)
    return dict(votes_by_item)


def _estimate_rate(count: int, total: int) -> dict[str, Any]:
    low, high = compute_wilson_interval(count, total) if total else (None, None)
    return {"count": count, "rate": count / total if total else None, "low": low, "high": high}
