"""Tests of the `evaluate` modules, their cards and their Space apps."""

import json
import re
import runpy
import shutil

import evaluate
import numpy as np
import pytest
import yaml

import mugen_story as ms
from mugen_story.evaluation import statistics
from mugen_story.evaluation.captions import score_captions
from mugen_story.evaluation.metrics import METRICS, METRICS_DIRECTORY

A, B, C = np.random.default_rng(0).standard_normal((3, 12, 4)).astype(np.float32) + 1
QUALITY = statistics.pqa(A[:, :2] / 20)
SEGMENTS = [A[:3], A[3], A[4:]]
CASES = {
    **{
        name: ({"predictions": A, "references": B[:7]}, {name: statistics.frechet_distance(A, B[:7])})
        for name in ("frechet_distance", "fid", "fvd", "fad")
    },
    "kernel_distance": (
        {"predictions": A[:5], "references": B},
        {"kernel_distance": statistics.kernel_distance(A[:5], B)},
    ),
    "sim": ({"predictions": A, "references": B}, {"sim": statistics.sim(A, B)}),
    "vtm": ({"predictions": SEGMENTS, "references": B[:3]}, {"vtm": statistics.vtm(SEGMENTS, B[:3])}),
    "pqa": ({"predictions": A[:, :2] / 20}, {"pqa": QUALITY.pop("overall")} | QUALITY),
    "relative_similarity": (
        {"predictions": A, "references": B, "inputs": C},
        {"relative_similarity": statistics.sim(A, C) / statistics.sim(B, C)},
    ),
    "recall_at_k": (
        {"predictions": A, "references": A + B},
        {f"recall_at_{k}": statistics.recall_at_k(statistics.cosine_matrix(A, A + B), k) for k in (1, 5, 10)},
    ),
}


@pytest.fixture(autouse=True)
def disable_java_and_analytics(monkeypatch, tmp_path):
    """METEOR is slow to start, and has its own tests."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")


def test_every_metric_module_has_a_test_case():
    assert set(METRICS) == {*CASES, "captioning"}


@pytest.mark.parametrize("name", CASES)
def test_module_matches_statistic_in_one_call_and_in_batches(name):
    (inputs, expected), metric = CASES[name], ms.load_metric(name)
    assert metric.compute(**inputs) == pytest.approx(expected)
    metric.add_batch(**{column: items[1:] for column, items in inputs.items()})
    singular = {"predictions": "prediction", "references": "reference"}
    metric.add(**{singular.get(column, column): items[0] for column, items in inputs.items()})
    assert metric.compute() == pytest.approx(expected)


def test_captioning_accepts_one_or_several_references():
    predictions, references = ["Mugen jumps\nover a snail", ""], ["Mugen jumps over a worm", ["a", "b ||| c"]]
    scores = ms.load_metric("captioning").compute(predictions=predictions, references=references, tokenize="none")
    assert "Java" in scores.pop("note")
    assert scores == score_captions(predictions, references).corpus and scores["rouge_l"] == pytest.approx(0.4)


def test_small_set_gives_finite_value_and_note():
    scores = ms.load_metric("fvd").compute(predictions=A, references=B[:3])
    assert np.isfinite(scores["fvd"]) and "3 samples" in scores["note"]


def test_modules_work_with_evaluate_combine():
    combined = evaluate.combine([str(METRICS_DIRECTORY / "fid"), ms.load_metric("sim")])
    assert combined.compute(A, B) == pytest.approx(
        {"fid": statistics.frechet_distance(A, B), "sim": statistics.sim(A, B)}
    )


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("fid", {"predictions": A[:1], "references": B}, "at least 2 samples"),
        ("fid", {"predictions": np.zeros((2, 8, 8, 3), np.uint8), "references": B}, r"\(items, dimensions\)"),
        ("fid", {"predictions": A}, "requires predictions, references"),
        ("sim", {"predictions": A[:5], "references": B}, "5 predictions, 12 references"),
        ("captioning", {"predictions": "ab", "references": ["a", "b"]}, "predictions must be a list"),
        ("fdv", {}, "Unknown metric"),
    ],
)
def test_invalid_input_raises_descriptive_error(name, inputs, message):
    with pytest.raises(ms.MugenStoryError, match=message):
        ms.load_metric(name).compute(**inputs)


def test_failed_compute_leaves_no_state():
    metric = ms.load_metric("fid")
    with pytest.raises(ms.MugenStoryError):
        metric.compute(predictions=A[:1], references=B)
    assert metric.compute(predictions=A, references=B) == pytest.approx({"fid": statistics.frechet_distance(A, B)})


@pytest.mark.parametrize("name", METRICS)
def test_space_app_matches_card_example(name, tmp_path):
    gradio = pytest.importorskip("gradio")
    space = shutil.copytree(METRICS_DIRECTORY / name, tmp_path / "app")
    _, front_matter, card = (space / "README.md").read_text("utf-8").split("---", 2)
    assert (space / "requirements.txt").read_text().startswith("evaluate")
    demo, namespace = runpy.run_path(space / yaml.safe_load(front_matter)["app_file"])["demo"], {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], namespace)
    json_inputs = [textbox.value for textbox in demo.input_components]
    assert json.loads(json.dumps(demo.fn(*json_inputs))) == namespace["scores"]
    with pytest.raises(gradio.Error):
        demo.fn("[1,", *json_inputs[1:])
