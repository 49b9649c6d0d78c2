"""The files that uploads include and exclude, and the handling of failed uploads."""

import json
import shutil
from collections import Counter
from pathlib import Path

import datasets
import pytest
import torch
from huggingface_hub import constants
from support import ROOT, read_directory_bytes, read_json, run_cli
from support.hub import TOKEN, run_mock_hub
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files
from transformers import AutoModel

import mugen_story as ms
from mugen_story.uploads import Artifact, Destination, upload_artifact


@pytest.fixture
def hub():
    with run_mock_hub() as hub:
        yield hub


def add_unrelated_files(directory):
    for name in ("votes.sqlite", ".env", "notes.txt", "stray.tar", "optimizer.pt", "train.py"):
        (directory / name).write_text(TOKEN)
    return directory


def test_dataset_upload_is_complete_and_excludes_unrelated_files(hub, dataset, tmp_path, capsys):
    directory = add_unrelated_files(shutil.copytree(dataset, tmp_path / "clips"))
    assert run_cli("publish", "dataset", directory, "me/clips", "--dry-run") is None
    listed = {line.split()[-1] for line in capsys.readouterr().out.splitlines()[:-1]}
    assert hub.requests == 0
    assert run_cli("publish", "dataset", directory, "clips") is None
    assert f"{hub.url}/datasets/me/clips (private)" in capsys.readouterr().out
    uploaded, expected = dict(hub.repos["dataset", "me/clips"].files), read_directory_bytes(dataset)
    del uploaded[".gitattributes"]
    assert uploaded.keys() == expected.keys() == listed
    assert (
        uploaded.pop("README.md") == expected.pop("README.md").replace(b"(path", b'("me/clips"')
        and uploaded == expected
    )


def test_file_export_can_be_published(dataset, tmp_path):
    export = ("--format", "folder", "--size", 32, "--frames", 2, "--split", "test")
    assert run_cli("data", "export", dataset, tmp_path / "files", *export) is None
    expected = read_directory_bytes(tmp_path / "files").keys()
    assert (
        ms.publish_dataset(add_unrelated_files(tmp_path / "files"), "me/files", dry_run=True).files.keys() == expected
    )


def test_dataset_upload_includes_videos_and_custom_art(tmp_path):
    write_task_files(tmp_path / "tasks/oops-valid", [create_annotation("oops_val_0_0", "fall", [(0, 1), (1, 2)])])
    write_indexed_video(tmp_path / "videos/fall.mp4", create_timestamps(10, 3), 48, 80)
    shutil.copytree(ROOT / "hub_datasets/art/builtin/tiles", tmp_path / "art/tiles")
    for name, command, expected_prefix in (
        ("real", ("import-storybench", tmp_path / "tasks", "--videos", tmp_path / "videos"), "videos/"),
        ("custom-art", ("play", "--clips", 4, "--art", tmp_path / "art"), "art/"),
    ):
        assert run_cli("data", *command, tmp_path / name) is None
        ms.publish_dataset(tmp_path / name, "me/data", out=tmp_path / f"{name}-out")
        uploaded = read_directory_bytes(tmp_path / f"{name}-out")
        assert any(file.startswith(expected_prefix) for file in uploaded) and str(tmp_path).encode() not in b"".join(
            uploaded.values()
        )
        assert run_cli("data", "verify", tmp_path / f"{name}-out") is None


def test_model_upload_excludes_checkpoints_samples_tokens_and_paths(hub, story_models, tmp_path):
    directory = add_unrelated_files(shutil.copytree(story_models["compact"], tmp_path / "story"))
    run = read_json(directory / "run.json")
    run["settings"]["flags"] = ["--hub_token", "secret", f"--resume_from_checkpoint={tmp_path}/checkpoint-3"]
    run["settings"]["recipe"]["from_pretrained"] = "alice/runs/first/"
    run["summary"] += f" Resumed from {tmp_path}/checkpoint-3."
    (directory / "run.json").write_text(json.dumps(run))
    with (directory / "README.md").open("a") as file:
        file.write(f"Trained on `{tmp_path}/data`.")
    (directory / "adapter").mkdir()
    (directory / "adapter/adapter_config.json").write_text(
        json.dumps({"base_model_name_or_path": str(tmp_path), "r": 4})
    )
    config = read_json(directory / "generator/config.json") | {
        "note": {"_name_or_path": "alice/t5", "at": str(tmp_path)}
    }
    (directory / "generator/config.json").write_text(json.dumps(config))
    before = read_directory_bytes(directory)

    assert run_cli("publish", "model", directory, "me/story") is None
    files = hub.repos["model", "me/story"].files
    components = {"generator", "scheduler", "text_tokenizer", "video_tokenizer"}
    assert {name.split("/")[0] for name in files} == {
        ".gitattributes",
        "README.md",
        "model_index.json",
        "run.json",
        "adapter",
        "pipeline_mugen_story.py",
    } | components
    uploaded_bytes = b"".join(files.values())
    assert not [
        secret for secret in (str(tmp_path.parents[1]), TOKEN, "secret", "alice") if secret.encode() in uploaded_bytes
    ]
    assert json.loads(files["adapter/adapter_config.json"]) == {"r": 4}
    assert hub.repos["model", "me/story"].front_matter["library_name"] == "diffusers"
    assert json.loads(files["run.json"])["settings"]["flags"] == ["--resume_from_checkpoint=checkpoint-3"]
    assert read_directory_bytes(directory) == before


def test_repository_is_public_only_on_request(hub, dataset, caplog):
    assert run_cli("publish", "dataset", dataset, "me/open", "--public") is None
    assert not hub.repos["dataset", "me/open"].private
    assert "is public" in run_cli("publish", "dataset", dataset, "me/open")
    assert len(hub.repos["dataset", "me/open"].messages) == 1
    ms.publish_dataset(dataset, "me/closed")
    assert ms.publish_dataset(dataset, "me/closed", private=False).is_private


def test_conflicting_content_is_replaced_only_with_overwrite(hub, dataset, stories):
    assert run_cli("publish", "dataset", stories, "me/data") is None
    files = hub.repos["dataset", "me/data"].files
    files["paper.pdf"] = b"user content"
    before = dict(files)
    assert "--overwrite" in run_cli("publish", "dataset", dataset, "me/data") and files == before
    assert run_cli("publish", "dataset", dataset, "me/data", "--overwrite") is None
    assert files.keys() == {".gitattributes", "paper.pdf", *read_directory_bytes(dataset)}


def test_the_same_command_finishes_an_interrupted_upload(hub, dataset):
    command, shards = ("publish", "dataset", dataset, "me/clips"), list(dataset.glob("*.tar"))
    hub.uploads_left = 1
    assert "Run the same command again" in run_cli(*command)
    hub.uploads_left = 100
    assert run_cli(*command) is None and len(hub.uploads) == len(shards) > 1
    del (files := hub.repos["dataset", "me/clips"].files)[
        shards[0].name
    ]  # as after an interruption between two commits
    assert run_cli(*command) is None and files[shards[0].name] == shards[0].read_bytes()


def test_missing_or_invalid_token_gives_login_instructions(hub, dataset, monkeypatch):
    assert "HTTP 403: You have no rights in this namespace" in run_cli("publish", "dataset", dataset, "others/clips")
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    assert "did not accept the token" in run_cli("publish", "dataset", dataset, "me/clips")
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in run_cli("publish", "dataset", dataset, "me/clips") and not hub.repos
    assert ms.publish_dataset(dataset, "me/clips", token=TOKEN).url


def test_space_without_a_paid_plan_reports_the_plan(hub):
    hub.has_paid_plan = False
    error = run_cli("publish", "metric", "fvd", "me/fvd")
    assert "paid plan" in error and "require a PRO subscription" in error and "connection" not in error


def test_xet_v2_files_are_compared_by_xet_hash(hub, dataset):
    ms.publish_dataset(dataset, "me/clips")
    repo, shard = hub.repos["dataset", "me/clips"], next(dataset.glob("*.tar"))
    repo.is_xet_v2 = True
    assert run_cli("publish", "dataset", dataset, "me/clips") is None and len(repo.messages) == 1
    repo.files[shard.name] = shard.read_bytes()[::-1]
    assert f"{shard.name} would be replaced" in run_cli("publish", "dataset", dataset, "me/clips")


def create_numbered_artifact(file_count, content):
    def write_files(directory, repo_id):
        for name in ("manifest.json", *(f"shard-{index}.txt" for index in range(file_count))):
            (directory / name).write_text(content)

    return Artifact("dataset", write_files, ("shard-*",), index_files=("manifest.json",))


def test_multi_commit_upload_has_no_manifest_until_it_is_complete(hub, monkeypatch):
    upload_artifact(create_numbered_artifact(2, "1"), Destination("me/large"))
    # Selects `upload_folder`'s multi-commit pipeline. Every file is a git blob, so no Xet storage is contacted.
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    repo, hub.commits_left = hub.repos["dataset", "me/large"], 1
    arguments = create_numbered_artifact(300, "2"), Destination("me/large", overwrite=True)
    with pytest.raises(ms.MugenStoryError, match="The repository is locked"):
        upload_artifact(*arguments)
    assert 2 < len(repo.files) < 300 and "manifest.json" not in repo.files
    hub.commits_left = 100
    upload_artifact(*arguments)
    assert Counter(repo.files.values()) == {b"": 1, b"2": 301}


def test_multi_commit_upload_opens_one_pull_request(hub):
    upload_artifact(create_numbered_artifact(300, "1"), Destination("me/large", create_pr=True))
    branches = hub.repos["dataset", "me/large"].branches
    assert {name: len(files) for name, files in branches.items()} == {"main": 1, "refs/pr/1": 302}


def test_directory_over_the_entry_limit_is_rejected_before_any_upload(hub):
    with pytest.raises(ms.MugenStoryError, match="has 10,001 entries"):
        upload_artifact(create_numbered_artifact(10_000, "1"), Destination("me/large"))
    assert not hub.repos


@pytest.mark.parametrize("unavailable_methods", [("symlink_to",), ("symlink_to", "hardlink_to")])
def test_publishing_needs_no_links(unavailable_methods, dataset, tmp_path, monkeypatch):
    def raise_privilege_error(*arguments):
        raise OSError("A required privilege is not held by the client")

    ms.publish_dataset(dataset, "me/clips", out=tmp_path / "expected")
    for name in unavailable_methods:
        monkeypatch.setattr(Path, name, raise_privilege_error)
    ms.publish_dataset(dataset, "me/clips", out=tmp_path / "actual")
    assert read_directory_bytes(tmp_path / "actual") == read_directory_bytes(tmp_path / "expected")


def test_published_shards_have_a_viewer_config_with_media_types(dataset, tmp_path):
    export = ("--format", "shards", "--size", 32, "--frames", 2, "--split", "test")
    assert run_cli("data", "export", dataset, tmp_path / "shards", *export) is None
    ms.publish_dataset(tmp_path / "shards", "me/shards", out=tmp_path / "once")
    ms.publish_dataset(tmp_path / "once", "me/shards", out=tmp_path / "twice")
    assert read_directory_bytes(tmp_path / "once") == read_directory_bytes(tmp_path / "twice")
    features = datasets.load_dataset_builder(str(tmp_path / "once"), "viewer").info.features
    assert (type(features["mp4"]), type(features["wav"])) == (datasets.Video, datasets.Audio)
    assert datasets.load_dataset(str(tmp_path / "once"), split="test")[0]["wav"].startswith(b"RIFF")


def test_invalid_input_is_reported_and_creates_no_repository(hub, dataset, quickstart, tmp_path):
    corrupted, with_token = (shutil.copytree(dataset, tmp_path / name) for name in ("cut", "leaky"))
    (shard := next(corrupted.glob("*.tar"))).write_bytes(shard.read_bytes()[::-1])
    (with_token / "README.md").write_text(f"Log in with {TOKEN}")
    invalid_run, invalid_card = (shutil.copytree(quickstart / "tokenizer", tmp_path / name) for name in ("run", "card"))
    (invalid_run / "run.json").write_text("[]")
    (invalid_card / "README.md").write_text("---\n[\n---\n")
    for arguments, cause in (
        (("dataset", dataset, "me/a b"), "not a valid repo_id"),
        (("dataset", tmp_path / "nothing", "me/a"), "does not exist"),
        (("dataset", quickstart / "generator", "me/a"), "not a dataset"),
        (("dataset", corrupted, "me/a"), "wrong checksum"),
        (("dataset", with_token, "me/a"), "looks like a token"),
        (("dataset", dataset, "me/a", "--out", corrupted), "is not empty"),
        (("model", "genrator", "me/a"), "or a starter: generator"),
        (("model", dataset, "me/a"), "not a mugen-story model"),
        (("model", invalid_run, "me/a"), "run.json is corrupted"),
        (("model", invalid_card, "me/a"), "Correct it"),
        (("model", "retriever", "me/a", "--report", dataset / "manifest.json"), "not a report"),
        (("model", "retriever", "me/a", "--entrant", "mine"), "--report"),
        (("metric", "fdv", "me/a"), "Unknown metric"),
        (("metric", "fvd", "me/app"), "Call it fvd"),
        (("space", "study", "me/a"), "Unknown Space"),
    ):
        assert cause in run_cli("publish", *arguments)
    assert not hub.repos


def test_push_to_hub_accepts_transformers_options(hub, quickstart, tmp_path):
    model = AutoModel.from_pretrained(quickstart / "tokenizer")
    model.save_pretrained(tmp_path / "saved", push_to_hub=True, commit_message="First")
    repo = hub.repos["model", "me/saved"]
    assert repo.private and repo.messages == ["First"] and (tmp_path / "saved/model.safetensors").is_file()
    first = dict(repo.files)
    model.push_to_hub("me/saved", revision="trial", tags="mine")
    model.push_to_hub("me/saved", create_pr=True, tags=["proposed"])
    assert repo.files == first and b"- mine" in repo.branches["trial"]["README.md"]
    assert b"- proposed" in repo.branches["refs/pr/1"]["README.md"]

    repo.files["adapter.safetensors"] = b"user content"
    with torch.no_grad():
        next(model.parameters()).add_(1)
    model.push_to_hub("me/saved")
    assert "run.json" in first and "run.json" not in repo.files, "run.json does not describe the modified weights"
    assert "adapter.safetensors" in repo.files
    assert b"model-index" in first["README.md"] and "model-index" not in repo.card


def test_training_checks_the_token_first_and_pushes_the_model(hub, dataset, tmp_path, monkeypatch):
    out = tmp_path / "tokenizer"
    command = ("train", "video-tokenizer-tiny", "--data", dataset, "--output-dir", out, "--max_steps", 2)
    monkeypatch.delenv("HF_TOKEN")
    command += ("--push-to-hub", "--hub-model-id", "me/mine")
    assert "hf auth login" in run_cli(*command) and not out.exists()

    hub.uploads_left = 0
    assert f"trained, and saved in {out}" in run_cli(*command, "--hub_token", TOKEN)
    trained, hub.uploads_left = read_directory_bytes(out), 100
    assert run_cli(*command, f"--hub-token={TOKEN}") is None and read_directory_bytes(out) == trained
    repo = hub.repos["model", "me/mine"]
    assert repo.private and repo.files["model.safetensors"] == trained["model.safetensors"]
    assert TOKEN.encode() not in b"".join(trained.values())
