"""Tests of the caption metrics and their Java subprocesses."""

import os
import shutil

import numpy as np
import pytest
from support import read_json

from mugen_story import MugenStoryError
from mugen_story.evaluation import coco_java
from mugen_story.evaluation.captions import score_captions

GOLDEN_KEYS = {"bleu_4": "Bleu_4", "meteor": "METEOR", "rouge_l": "ROUGE_L", "cider": "CIDEr"}
TEXTS = ["mugen jumps over a snail", "the frog is killed by mugen", "a coin lies on the crate"]
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR and the PTB tokenizer need Java")


@pytest.fixture(scope="module", autouse=True)
def non_english_locale():
    """Run every test with decimal commas, Turkish case rules and ASCII, so that METEOR starts only once."""
    coco_java.stop_meteor()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=tr -Duser.country=TR")
        patch.setenv("LC_ALL", "C")
        yield


@needs_java
@pytest.mark.parametrize("corpus", ["single_reference", "multi_reference", "punctuation"])
@pytest.mark.parametrize(("tokenize", "form"), [("none", "raw"), ("ptb", "ptb")])
def test_scores_equal_pycocoevalcap(corpus, tokenize, form, reference):
    golden = read_json(reference.parent / "storybench/goldens/captions.json")[corpus]
    pairs = golden["pairs"]
    scores = score_captions([pair["prediction"] for pair in pairs], [pair["references"] for pair in pairs], tokenize)
    for key, golden_key in GOLDEN_KEYS.items():
        assert scores.corpus[key] == pytest.approx(golden["corpus"][form][golden_key], abs=1e-9)
        assert scores.items[key] == pytest.approx([pair[form][golden_key] for pair in pairs], abs=1e-9)


@needs_java
@pytest.mark.parametrize("tokenize", ["none", "ptb"])
def test_special_characters_do_not_affect_other_captions(tokenize):
    unusual = [
        "",
        "a ||| b |||| c |",
        "|||",
        "a\nb\r\nc\u2028d\x85e\ff",
        "<b",
        "c> \x00 \ud800 🐌",
        " ",
        "see no.",
        "5 EVAL",
    ]
    scores = score_captions([*unusual, *TEXTS, ""], [*unusual[::-1], *TEXTS, "words"], tokenize)
    for name in ("bleu_4", "meteor", "rouge_l"):
        assert scores.items[name][len(unusual) :] == pytest.approx([1, 1, 1, 0], abs=1e-6)


@needs_java
def test_only_ptb_ignores_case_and_punctuation():
    pair = ["IT IS A CAFÉ,\nMUGEN FINDS IT!"], ["it is a café mugen finds it"]
    assert score_captions(*pair, "ptb").corpus["rouge_l"] == 1
    assert score_captions(*pair).corpus["rouge_l"] == 0
    assert score_captions(["é"], ["è"]).corpus["meteor"] == 0


def test_subset_scores_equal_scores_of_the_subset():
    predictions = ["mugen jumps over a worm", "the frog is killed", "a gem"]
    actual = score_captions(predictions, TEXTS).compute_subset_scores([1, 1, 0])
    expected = score_captions([predictions[i] for i in (1, 1, 0)], [TEXTS[i] for i in (1, 1, 0)]).corpus
    assert actual | {"cider": 0} == pytest.approx(expected | {"cider": 0})


@pytest.mark.parametrize("references", [["a cat walks on a fence"], ["a cat walks"] * 3, ["", " "]])
def test_cider_is_undefined_without_distinct_references(references):
    scores = score_captions(references, references)
    assert np.isnan(scores.corpus["cider"]) and "CIDEr is undefined" in scores.note


def test_missing_java_omits_only_meteor(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    scores = score_captions(TEXTS, TEXTS)
    assert scores.corpus == pytest.approx({"bleu_4": 1, "rouge_l": 1, "cider": 10})
    assert "Install a Java runtime" in scores.note
    with pytest.raises(MugenStoryError, match="PTB tokenizer needs Java"):
        score_captions(TEXTS, TEXTS, "ptb")


@pytest.mark.skipif(os.name != "posix", reason="the Java stub is a shell script")
def test_failing_java_omits_only_meteor(monkeypatch, tmp_path):
    """On macOS, `java` is such a failing stub until a runtime is installed."""
    (tmp_path / "java").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    coco_java.stop_meteor()
    scores = score_captions(TEXTS, TEXTS)
    assert "meteor" not in scores.corpus and "Install a Java runtime" in scores.note
    with pytest.raises(MugenStoryError, match="PTB tokenizer failed"):
        score_captions(TEXTS, TEXTS, "ptb")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TEXTS, TEXTS[:2]), "3 predictions and 2 references"),
        (([], []), "at least one"),
        (("ab", "ab"), "a single string"),
        ((["a", None], ["a", "b"]), "Caption 1"),
        ((["a"], [[]]), "no reference"),
        ((TEXTS, TEXTS, "spacy"), "Unknown tokenizer"),
    ],
)
def test_invalid_input_raises_descriptive_error(arguments, message):
    with pytest.raises(MugenStoryError, match=message):
        score_captions(*arguments)
