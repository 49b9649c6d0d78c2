"""Each artifact type is published to a mock Hub on loopback, and loaded in a new process."""

import re
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import run_cli
from support.hub import get_python_without_package, run_mock_hub, run_script
from transformers import MODEL_MAPPING, AutoModel, AutoProcessor

import mugen_story as ms
import mugen_story.models
from mugen_story.cards import load_card
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.starters import STARTERS
from mugen_story.training.recipe import load_recipe

# The defaults of these classes are the papers' sizes.
TINY_RECIPES = {"AudioVQVAE": "audio-vqvae-tiny", "VideoVQVAE": "video-vqvae-tiny"}

SCRIPT_WITH_PACKAGE = """
import datasets, evaluate, mugen_story as ms
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train

datasets.config.USE_PARQUET_EXPORT = False
for name, code in examples.items():
    exec(code, names := {})
    results[name] = any(names.get(key) is not None for key in ("result", "rows", "scores"))

def load_first_video(path, streaming):
    return next(iter(ms.load_mugen(path, size=32, streaming=streaming)))["video"]

def sample_video(path):
    return ms.MugenPipeline.from_pretrained(path)(text="Mugen jumps", seed=0).video

def get_error(load, name):
    try:
        load(name)
    except ms.MugenStoryError as error:
        return str(error)

expected = load_first_video(quickstart + "/clips", False)
results["same rows"] = all((load_first_video("me/clips", streaming) == expected).all() for streaming in (False, True))
results["same sample"] = bool((sample_video("me/generator") == sample_video(quickstart + "/generator")).all())
results["stock rows"] = len(datasets.load_dataset("me/clips", split="train"))
results["stock metric"] = evaluate.load("me/my-sim").compute(predictions=[[3, 4]], references=[[1, 0]])["sim"]
results["errors"] = [get_error(load, "me/nothing") for load in (ms.load_mugen, ms.load_metric, sample_video)]
flags = ["--max_steps", "2", "--push-to-hub"]
results["summary"] = train(load_recipe("generator-tiny"), "me/tokens", "from-hub", flags)["summary"]
ms.MugenPipeline.from_pretrained("me/generator").push_to_hub("me/copy")
ms.publish_dataset("me/clips", "me/clips-copy")
"""

SCRIPT_WITHOUT_PACKAGE = """
import importlib.util, torch
from transformers import AutoModel

assert not importlib.util.find_spec("mugen_story")
for name, path in paths.items():
    model = AutoModel.from_pretrained(path, trust_remote_code=True)
    results[name] = [type(model).__name__, model.compute_fingerprint()]
    if name == "CompactVideoTokenizer":
        results["ids"] = model.encode(torch.full((1, 4, 32, 32, 3), 99, dtype=torch.uint8)).tolist()
        model.save_pretrained("again")
        results["saved again"] = AutoModel.from_pretrained("again", trust_remote_code=True).compute_fingerprint()
"""


@pytest.fixture(scope="module")
def hub():
    with run_mock_hub() as hub:
        yield hub


@pytest.fixture(scope="module")
def models(quickstart, story_models):
    """One instance of every registered class: trained if a checkpoint exists, otherwise randomly initialized."""
    roots = [quickstart, story_models["cvivit"], ms.starter("retriever").parent]
    directories = [config.parent for directory in roots for config in sorted(directory.rglob("config.json"))]
    models_by_class = {}
    for directory in (directory for directory in directories if not directory.name.startswith("checkpoint")):
        model = AutoModel.from_pretrained(directory)
        models_by_class.setdefault(type(model), model)
    for config_class, model_class in MODEL_MAPPING._extra_content.items():
        if issubclass(model_class, MugenModel) and model_class not in models_by_class:
            settings = (
                load_recipe(TINY_RECIPES[model_class.__name__]).model if model_class.__name__ in TINY_RECIPES else {}
            )
            models_by_class[model_class] = model_class(config_class(art="builtin", **settings))
    return {model_class.__name__: model for model_class, model in models_by_class.items()}


@pytest.fixture(scope="module")
def published(hub, models):
    for name, model in models.items():
        assert model.push_to_hub(name) == f"{hub.url}/me/{name}"
    return hub


def test_every_model_loads_as_remote_code_without_this_package(published, models, tmp_path):
    models["MugenGPT"].save_pretrained(tmp_path / "local")
    paths = {name: f"me/{name}" for name in models} | {"directory": "local"}
    python, environment = get_python_without_package(published.create_environment(tmp_path / "hf"))
    results = run_script(python, environment, SCRIPT_WITHOUT_PACKAGE, tmp_path, paths=paths)
    tokenizer = models["CompactVideoTokenizer"]
    assert results.pop("ids") == tokenizer.encode(torch.full((1, 4, 32, 32, 3), 99, dtype=torch.uint8)).tolist()
    assert results.pop("saved again") == tokenizer.compute_fingerprint()
    assert results.pop("directory") == results["MugenGPT"]
    assert (
        results == {name: [name, model.compute_fingerprint()] for name, model in models.items()} and len(results) >= 9
    )


def test_every_artifact_loads_by_id_with_its_card_example(published, quickstart, stories, story_models, tmp_path):
    hub = published
    for artifact_type, source, name in (
        ("dataset", quickstart / "clips", "clips"),
        ("dataset", quickstart / "tokens", "tokens"),
        ("model", quickstart / "generator", "generator"),
        ("metric", "sim", "my-sim"),
    ):
        assert run_cli("publish", artifact_type, source, name) is None
    ms.ShardFolder.open(stories).push_to_hub("me/stories")
    ms.StoryPipeline.from_pretrained(story_models["compact"]).push_to_hub("me/story")
    assert all(repo.private for repo in hub.repos.values())

    examples = {
        name: re.search(r"```python\n(.*?)```", repo.card, re.DOTALL)[1] for (_, name), repo in hub.repos.items()
    }
    assert all(f'"{name}"' in code for name, code in examples.items())
    variables = {"examples": examples, "quickstart": str(quickstart)}
    results = run_script(
        [sys.executable], hub.create_environment(tmp_path / "hf"), SCRIPT_WITH_PACKAGE, tmp_path, **variables
    )
    assert all(results[name] for name in (*examples, "same rows", "same sample"))
    assert results["stock rows"] == len(ms.load_mugen(quickstart / "clips"))
    assert results["stock metric"] == pytest.approx(0.6)
    dataset_error, metric_error, model_error = results["errors"]
    assert "is not a local directory, and reading it from the Hub failed" in dataset_error
    assert "was not found as a metric on the Hub" in metric_error
    assert "is not a local directory" in model_error
    assert results["summary"].startswith("2 steps")
    assert hub.repos["model", "me/from-hub"].front_matter["datasets"] == ["me/tokens"]
    original, copy = (hub.repos["model", name] for name in ("me/generator", "me/copy"))
    assert copy.files["run.json"] == original.files["run.json"] and copy.card.count("## Training") == 1
    assert 'load_mugen("me/clips-copy"' in hub.repos["dataset", "me/clips-copy"].card


def test_pushing_a_processor_leaves_other_files_unchanged(hub):
    AutoModel.from_pretrained(ms.starter("event_reader")).push_to_hub("me/joined")
    before = dict(hub.repos["model", "me/joined"].files)
    AutoProcessor.from_pretrained(ms.starter("retriever")).push_to_hub("me/joined")
    after = hub.repos.pop(("model", "me/joined")).files
    assert b"MugenProcessor" in after["preprocessor_config.json"] and {name: after[name] for name in before} == before


@pytest.mark.parametrize("name", STARTERS)
def test_published_starter_adds_code_and_preserves_card_text_and_weights(name, tmp_path):
    starter, output_directory = ms.starter(name), tmp_path / "out"
    assert run_cli("publish", "model", name, "me/starter", "--out", output_directory) is None
    for file in starter.rglob("*.safetensors"):
        published = load_file(output_directory / file.relative_to(starter))
        torch.testing.assert_close(published, load_file(file), rtol=0, atol=0, check_dtype=False)
    assert all((output_directory / file.relative_to(starter)).is_file() for file in starter.rglob("*.json"))
    card = (output_directory / "README.md").read_text()
    assert all(text in card for text in load_card(starter).text.split("\n\n")[:2]) and 'path = "me/starter"' in card
    assert card.count("```python") == card.count("MUGEN is by") == 1 and "license: apache-2.0" in card
    assert any(output_directory.rglob("modeling_utils.py")) and not any(starter.rglob("modeling_*.py"))


def test_pipeline_saved_without_remote_code_loads(quickstart, tmp_path):
    pipe = ms.MugenPipeline.from_pretrained(quickstart / "generator")
    pipe.save_pretrained(tmp_path / "pipe", remote_code=False)
    pipe.video_tokenizer.save_pretrained(tmp_path / "alone", remote_code=False)
    assert not any(tmp_path.rglob("*.py"))
    assert not any("auto_map" in config.read_text() for config in tmp_path.rglob("config.json"))
    assert (
        ms.MugenPipeline.from_pretrained(tmp_path / "pipe").generator.compute_fingerprint()
        == pipe.generator.compute_fingerprint()
    )
