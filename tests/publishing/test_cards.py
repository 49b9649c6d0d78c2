"""Model cards record the training data, the license and the scores."""

import json
import os
import shutil

import pytest
import yaml
from huggingface_hub import CardData, ModelCard
from support import read_json, run_cli
from support.models import create_gpt
from support.stories import create_annotation, write_task_files
from transformers import AutoModel

import mugen_story as ms
from mugen_story.cards import create_card, escape_markdown, format_code_block, load_card, save_card
from mugen_story.evaluation.fingerprints import compute_component_fingerprints
from mugen_story.evaluation.protocols.report import Report
from mugen_story.licenses import get_license
from mugen_story.models.publishing import collect_origins
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run_directory import RunDirectory

NON_COMMERCIAL_LICENSE = "cc-by-nc-4.0"


def update_json(path, **changes):
    path.write_text(json.dumps(read_json(path) | changes))


def publish_and_load_card(model, output_directory, **options):
    ms.publish_model(model, "me/model", out=output_directory, **options)
    return load_card(output_directory)


@pytest.mark.parametrize(
    ("origins", "expected"),
    [
        ({"builtin", "engine"}, "apache-2.0"),
        ({"builtin", "engine", "none", "storybench"}, "cc-by-4.0"),
        ({"storybench", "own"}, "other"),
        ({"none", "storybench+own"}, "other"),
        (set(), "other"),
        ({"none"}, "other"),
        ({"builtin", "engine", "kinetics"}, "other"),
        ({"none", "official+own"}, NON_COMMERCIAL_LICENSE),
        ({"engine", "official"}, NON_COMMERCIAL_LICENSE),
        ({"custom", "release", "storybench"}, NON_COMMERCIAL_LICENSE),
    ],
)
def test_strictest_origin_determines_the_license(origins, expected):
    assert get_license(origins) == expected


def test_card_describes_its_training_run(quickstart):
    run, card = read_json(quickstart / "tokenizer/run.json"), ModelCard.load(quickstart / "tokenizer/README.md")
    scores = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert scores["psnr"] == run["evaluation"]["eval_psnr"] and "runtime" not in scores
    assert f"It took {run['seconds']} s on {run['hardware']}" in card.text and "task: video_tokenizer" in card.text
    clips = ms.ShardFolder.open(quickstart / "clips")
    assert (
        f"| clips | engine | builtin | {clips.manifest.get_split_sizes()['train']} | {clips.digest[:12]} |" in card.text
    )


def test_duration_includes_a_killed_run(tmp_path):
    recipe = load_recipe("video-tokenizer-tiny")
    with RunDirectory(tmp_path, recipe, (), dataset_digest=None).lock_for_writing():
        (tmp_path / "checkpoint-5").mkdir()
    os.utime(tmp_path / "checkpoint-5", (0, (tmp_path / "run.json").stat().st_mtime + 600))
    with RunDirectory(tmp_path, recipe, (), dataset_digest=None).lock_for_writing():
        assert read_json(tmp_path / "run.json")["seconds"] == 600


def test_mixed_in_data_determines_the_license_of_derived_models(stories, dataset, quickstart, tmp_path):
    release = shutil.copytree(dataset, tmp_path / "release")
    update_json(release / "manifest.json", source="release")
    mixed, train = tmp_path / "mixed", ("train", "story-tiny", "--data", stories, "--max_steps", 1, "--output-dir")
    options = ("--eval_strategy", "no", "--tokenizer", quickstart / "tokenizer")
    assert run_cli(*train, mixed, *options, "--set", f"data.also=[{release}]") is None
    assert "| clips | release | builtin |" in load_card(mixed).text
    assert run_cli(*train, tmp_path / "tuned", *options, "--from-pretrained", mixed) is None
    for directory in (mixed, tmp_path / "tuned"):
        card = load_card(directory)
        assert card.data["license"] == NON_COMMERCIAL_LICENSE and "non-commercial use only" in card.text

    # An old run, whose config has no origins and whose card ignores `data.also`.
    update_json(mixed / "generator/config.json", origins=[])
    save_card(create_card(CardData(license="apache-2.0"), "# Story"), mixed)
    assert publish_and_load_card(mixed, tmp_path / "found").data["license"] == NON_COMMERCIAL_LICENSE
    shutil.rmtree(release)
    assert publish_and_load_card(mixed, tmp_path / "lost").data["license"] == "other"


def test_official_art_tokenizer_makes_pipeline_and_tokens_non_commercial(quickstart, tmp_path):
    for name, publish in (("generator", ms.publish_model), ("tokens", ms.publish_dataset)):
        directory = shutil.copytree(quickstart / name, tmp_path / name)
        update_json(directory / "video_tokenizer/config.json", art="official", origins=[])
        publish(directory, "me/it", out=tmp_path / f"{name}-out")
        card = load_card(tmp_path / f"{name}-out")
        assert card.data["license"] == NON_COMMERCIAL_LICENSE and "non-commercial use only" in card.text


def test_weights_of_unknown_origin_are_not_labeled_apache(quickstart, tmp_path):
    model = AutoModel.from_pretrained(quickstart / "tokenizer")
    model.push_to_hub("me/model", out=tmp_path / "unchanged")
    metadata = load_card(tmp_path / "unchanged").data
    assert (metadata["license"], metadata["library_name"]) == ("apache-2.0", "transformers")

    next(model.parameters()).data.add_(1)  # as in a user's training script
    model.save_pretrained(tmp_path / "saved")
    model.push_to_hub("me/model", out=tmp_path / "tuned")
    create_gpt().push_to_hub("me/model", out=tmp_path / "new")
    publish_and_load_card(tmp_path / "saved", tmp_path / "published")
    for card in (load_card(tmp_path / name) for name in ("tuned", "new", "published")):
        assert card.data["license"] == "other" and "only on the game" not in card.text

    create_gpt().save_pretrained(tmp_path / "base")
    assert "unrecorded" in collect_origins(AutoModel.from_pretrained(tmp_path / "base"))


def test_mixed_import_keeps_the_attribution(tmp_path):
    write_task_files(tmp_path / "tasks/oops-valid", [create_annotation("oops_val_0_0", "fall", [(0, 1), (1, 2)])])
    (tmp_path / "mine.csv").write_text("video,text,start,end\ndog.mp4,A dog runs.,0,3\n")
    directory = tmp_path / "mixed"
    assert run_cli("data", "import-storybench", tmp_path / "tasks", directory, "--add", tmp_path / "mine.csv") is None
    card = load_card(directory)
    assert card.data["license"] == "other" and "Google LLC" in card.text and "dataset's creator" in card.text

    update_json(directory / "manifest.json", source="own")  # as version 0.2.0 stored it
    save_card(create_card(CardData(license="other"), "# Stories"), directory)
    ms.publish_dataset(directory, "me/mixed", out=tmp_path / "published")
    assert "Google LLC" in load_card(tmp_path / "published").text


def test_imported_export_keeps_non_commercial_terms(dataset, tmp_path):
    assert run_cli("data", "export", dataset, tmp_path / "files", "--size=32", "--split=test") is None
    update_json(tmp_path / "files/export.json", art="official")
    assert run_cli("data", "import-videos", tmp_path / "files", tmp_path / "clips", "--size=32") is None
    assert load_card(tmp_path / "clips").data["license"] == NON_COMMERCIAL_LICENSE


def test_author_text_is_preserved_and_author_license_unless_non_commercial(quickstart, tmp_path):
    directory = shutil.copytree(quickstart / "tokenizer", tmp_path / "mine")
    card = load_card(directory)
    card.data["license"] = "mit"
    card.text = f"Before, in Köln.\n\n{card.text}\n\nAfter."
    save_card(card, directory)
    card = publish_and_load_card(directory, tmp_path / "free")
    assert card.text.startswith("Before, in Köln.") and card.text.endswith("After.") and card.text.count("## Use") == 1
    assert card.data["license"] == "mit"
    update_json(directory / "config.json", origins=["official"])
    (directory / "run.json").unlink()
    card = publish_and_load_card(directory, tmp_path / "official")
    assert card.data["license"] == NON_COMMERCIAL_LICENSE and "It took" in card.text and "run.json" not in card.text


def test_report_scores_are_added_to_the_model_index(quickstart, tmp_path):
    def create_scores(mean):
        return {
            "<b>FVD</b>": {"mean": mean, "low": 1.5, "high": 2.5, "backbone": "i3d", "rows": 5},
            "lost": {"mean": None, "low": 0},
        }

    metadata = {"direction": "text to video", "split": "test", "rows": 8, "dataset": "abc"}
    pipe = ms.MugenPipeline.from_pretrained(quickstart / "generator")
    metadata["fingerprints"] = {"mine": compute_component_fingerprints(pipe)}
    next(pipe.generator.parameters()).data.add_(1)
    metadata["fingerprints"]["theirs"] = compute_component_fingerprints(pipe)
    scores = {"mine": create_scores(2.0), "theirs": create_scores(3.0), "truth": create_scores(0.0)}
    report = tmp_path / "report.json"
    report.write_text(json.dumps(Report("MUGEN", metadata, {"<b>FVD</b>": {}}, scores, ["truth"]).to_dict()))
    assert "mine, theirs" in run_cli("publish", "model", quickstart / "generator", "me/a", "--report", report)
    with pytest.raises(ms.MugenStoryError, match="are of another model"):
        publish_and_load_card(quickstart / "generator", tmp_path / "once", reports=[report], entrant="theirs")
    publish_and_load_card(quickstart / "generator", tmp_path / "once", reports=[report], entrant="mine")
    card = publish_and_load_card(tmp_path / "once", tmp_path / "twice")
    assert ms.publish_model(tmp_path / "once", "me/a", [report], "mine", dry_run=True).files
    results = ModelCard.load(tmp_path / "twice/README.md").data.eval_results
    (actual,) = [result for result in results if result.dataset_split == "test"]
    assert (actual.task_type, actual.metric_value, actual.metric_args["backbone"]) == ("text-to-video", 2.0, "i3d")
    assert r"| \<b\>FVD\</b\> | 2 | 1.5 to 2.5 | i3d | 5 |" in card.text and card.text.count("| loss |") == 1


def test_user_text_is_escaped():
    assert escape_markdown("a|b\n[c](d) <e> _f_ top_k") == r"a\|b \[c\](d) \<e\> \_f\_ top_k"
    assert format_code_block("yaml", "name: ```\n# x") == "````yaml\nname: ```\n# x\n````"


def test_manually_edited_card_preserves_text_metadata_and_valid_results(quickstart, tmp_path):
    def create_entry(row_count):
        dataset = {"type": "mugen", "name": "Clips", "split": "test", "args": {"rows": row_count}}
        return {"task": {"type": "custom"}, "dataset": dataset, "metrics": [{"type": "psnr", "value": row_count}]}

    directory = shutil.copytree(quickstart / "tokenizer", tmp_path / "edited")
    model_index = [{"name": "mine", "results": [create_entry(8), {"task": "malformed"}, create_entry(16)]}]
    metadata = yaml.safe_dump({"tags": "mine", "custom_key": [1], "model-index": model_index})
    text = "{{ not_a_variable }} {% raw %}\n\n---\n\nkey: value"
    (directory / "README.md").write_text(f"--- \n{metadata}---\n{text}")
    card = publish_and_load_card(directory, tmp_path / "published")
    assert card.text.startswith(text)
    assert (card.data["tags"], card.data["custom_key"]) == (["mine", "mugen", "mugen-story"], [1])
    *custom_entries, run_entry = card.data["model-index"][0]["results"]
    assert custom_entries == [create_entry(8), create_entry(16)] and run_entry["dataset"]["split"] == "validation"


@pytest.mark.parametrize("content", ["Only text", "---\n---\nOnly text"])
def test_card_without_metadata_loads(content, tmp_path):
    (tmp_path / "README.md").write_text(content)
    card = load_card(tmp_path)
    assert (card.data.to_dict(), card.text) == ({}, "Only text")
