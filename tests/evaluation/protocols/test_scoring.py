"""Tests of the rows that a score counts."""

from dataclasses import replace

import pytest

import mugen_story as ms
from mugen_story.evaluation.protocols.cases import Case, Cases, Media, System
from mugen_story.evaluation.protocols.event_metrics import EventMetrics
from mugen_story.evaluation.protocols.features import FeatureCache
from mugen_story.evaluation.protocols.page import build_score_table
from mugen_story.evaluation.protocols.report_builder import build_report
from mugen_story.evaluation.protocols.scoring import Scorer
from mugen_story.evaluation.protocols.systems import GROUND_TRUTH_SYSTEM


def test_report_states_rows_and_sentences_that_event_accuracy_counts(clips):
    texts = [["Mugen walks", "Mugen jumps"], ["Mugen walks", "A quiet afternoon"], *[["Sunrise", "Sunset"]] * 3]
    base_case = Case(id="", texts=[], frames_per_text=[2, 2], reference=Media(clips[0].render(128, 4), 5), group="")
    cases = Cases(5, lambda index: replace(base_case, id=str(index), group=str(index), texts=texts[index]))
    metrics = EventMetrics(ms.EventJudge(), FeatureCache(use_cache=False)).create_video_metrics()
    scorer = Scorer(cases, [GROUND_TRUTH_SYSTEM, System("m", GROUND_TRUTH_SYSTEM.get_output)], metrics)
    report, _ = build_report(scorer, title="", metadata={"coverage": 0.5}, notes=[])

    accuracy, single_player = (report.scores["m"][name] for name in ("event accuracy", "one Mugen"))
    assert (accuracy["rows"], accuracy["coverage"]) == (2, pytest.approx(0.5 * 3 / 10))
    assert accuracy["high"] - accuracy["low"] > 0.75
    assert (single_player["rows"], single_player["coverage"]) == (5, 0.5)
    assert "(2 of 5 rows)" in build_score_table(report, with_intervals=False)[1][2]
    assert "event accuracy: 7 of 10 sentences" in report.notes[0]
