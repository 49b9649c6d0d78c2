"""Tests of the identification of models in sample directories and reports."""

import peft
import pytest
import torch
from support import read_json, run_cli

import mugen_story as ms
from mugen_story.evaluation.fingerprints import compute_component_fingerprints, find_differing_keys
from mugen_story.evaluation.protocols.mugen import evaluate_mugen
from mugen_story.evaluation.protocols.report import Report, compare_reports
from mugen_story.evaluation.sampling import sample_clips
from mugen_story.files import write_json


@pytest.fixture
def pipe(quickstart):
    return ms.MugenPipeline.from_pretrained(quickstart / "generator")


def test_fingerprints_are_independent_of_use_location_and_dtype(pipe, tmp_path):
    expected = compute_component_fingerprints(pipe)
    assert {"generator", "text_tokenizer", "video_tokenizer"} <= expected.keys()
    pipe.text_tokenizer(["Mugen", "Mugen walks"], padding=True, truncation=True, max_length=3)
    pipe.save_pretrained(tmp_path)
    reloaded = ms.MugenPipeline.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert compute_component_fingerprints(pipe) == compute_component_fingerprints(reloaded) == expected


def test_fingerprints_change_with_config_vocabulary_and_adapter_state(pipe):
    history = [compute_component_fingerprints(pipe)]

    def find_changed_components():
        history.append(compute_component_fingerprints(pipe))
        return find_differing_keys(*history[-2:])

    pipe.video_tokenizer.config.art = "other"
    assert find_changed_components() == ["video_tokenizer"]
    pipe.text_tokenizer.add_tokens(["platypus"])
    assert find_changed_components() == ["text_tokenizer"]
    name = next(name for name, module in pipe.generator.named_modules() if isinstance(module, torch.nn.Linear))
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=[name]), pipe.generator)
    assert find_changed_components() == ["generator"]
    pipe.generator.get_submodule(name).set_scale("default", 0.5)
    assert find_changed_components() == ["generator"]
    pipe.generator.get_submodule(name).enable_adapters(False)
    assert find_changed_components() == ["generator"]


def test_samples_and_report_are_rejected_for_another_tokenizer(pipe, quickstart, dataset, tmp_path):
    clips, sample_directory, report_path = quickstart / "clips", tmp_path / "r-samples", tmp_path / "r.json"
    sample_clips(pipe, clips, sample_directory, ("text", "video"), samples=2)
    options = "--backbone=event_reader", "--no-baselines", "--name=m", "--out", report_path
    assert run_cli("evaluate", "mugen", clips, quickstart / "generator", *options) is None
    report = Report.read(report_path)
    assert report.scores["m"]["one Mugen"]["samples"] == 1
    report.check_model("m", pipe)
    compare_reports([("a", report), ("b", report)]).check_model("m (b)", pipe)

    with pytest.raises(ms.MugenStoryError, match="was generated with direction="):
        evaluate_mugen(clips, sample_directory, "audio-video")
    with pytest.raises(ms.MugenStoryError, match="was generated with dataset="):
        evaluate_mugen(dataset, sample_directory)
    next(pipe.video_tokenizer.parameters()).data.add_(1)
    with pytest.raises(ms.MugenStoryError, match=r"differs in video_tokenizer\."):
        sample_clips(pipe, clips, sample_directory, ("text", "video"))
    with pytest.raises(ms.MugenStoryError, match=r"another model: it differs in video_tokenizer\."):
        report.check_model("m", pipe)

    metadata = read_json(sample_directory / "samples.json")
    del metadata["settings"]["fingerprints"]  # as written by 0.2.0
    write_json(sample_directory / "samples.json", metadata)
    with pytest.raises(ms.MugenStoryError, match="cannot be resumed"):
        sample_clips(pipe, clips, sample_directory, ("text", "video"))
    report = evaluate_mugen(clips, sample_directory, backbones=["event_reader"], name="m", with_baselines=False)
    assert report.scores["m"]["one Mugen"]["samples"] == 2
    with pytest.raises(ms.MugenStoryError, match="does not record which model"):
        report.check_model("m", pipe)
