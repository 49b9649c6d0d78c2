"""Tests of the sensitivity analysis of the metrics."""

from support import read_json, run_cli


def test_each_perturbation_is_detected_by_the_expected_metric(dataset, tmp_path):
    assert run_cli("evaluate", "faults", dataset, "--split=train", "--out", tmp_path / "r") is None
    scores = read_json(tmp_path / "r.json")["scores"]
    detecting_metrics = {
        perturbation: {name.split(" (")[0] for name, score in scores[perturbation].items() if score.get("notices")}
        for perturbation in scores
    }
    assert all(
        "event accuracy" in detecting_metrics[perturbation]
        for perturbation in ("frozen", "reversed", "wrong direction")
    )
    assert (
        {"sync error", "sounds on time"}
        <= detecting_metrics["late sound"]
        <= {"sync error", "sounds on time", "audio distance"}
    )
    assert all("frame similarity" in detecting_metrics[perturbation] for perturbation in ("blurred", "wrong monster"))
