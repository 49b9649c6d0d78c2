"""Tests of MUGEN's retrieval protocol."""

import shutil

from support import read_json, run_cli
from support.evaluation import get_mean_scores

import mugen_story as ms
from mugen_story.evaluation.protocols.retrieval import evaluate_retrieval


def test_starter_retriever_has_high_recall(dataset, tmp_path):
    assert run_cli("evaluate", "retrieval", dataset, "--split=train", "--out", tmp_path / "r") is None
    recalls = get_mean_scores(read_json(tmp_path / "r.json"), "starter")
    assert len(recalls) == 27
    assert min(recalls["text to video, recall at 1"], recalls["audio to video, recall at 1"]) > 0.6
    row = ms.load_mugen(dataset, "train", size=128, frames=16)[7]
    assert row["id"] in [hit.id for hit in ms.search(dataset, text=row["auto_text"], audio=row["audio"], top=2)]
    shutil.copytree(ms.starter("retriever"), tmp_path / "copy")
    assert (
        get_mean_scores(evaluate_retrieval(dataset, [tmp_path / "copy"], "train", use_cache=False), "copy") == recalls
    )
