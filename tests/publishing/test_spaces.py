"""A published Space starts from its own files, in an environment without this package."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest
from support import ROOT, run_cli
from support.hub import get_python_without_package, run_mock_hub

import mugen_story as ms
from mugen_story.evaluation.metrics import METRICS

gradio_client = pytest.importorskip("gradio_client")


@contextmanager
def run_published_space(artifact_type, name, tmp_path):
    """Publish a Space, start its `app.py`, and yield its directory and a Gradio client."""
    with run_mock_hub() as hub:
        assert run_cli("publish", artifact_type, name, "me/space") is None
    repo = hub.repos["space", "me/space"]
    assert repo.private and repo.front_matter["sdk"] == "gradio" and b"mugen" not in repo.files["requirements.txt"]
    directory = repo.download(tmp_path / "space")
    copy_numba_cache(directory / "mugen_story/hub_datasets")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    python, environment = get_python_without_package(hub.create_environment(tmp_path / "hf"))
    environment |= {"GRADIO_SERVER_PORT": str(port), "HF_HUB_OFFLINE": "1", "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*python, repo.front_matter["app_file"]], cwd=directory, env=environment) as app:
        try:
            wait_for_server(url := f"http://127.0.0.1:{port}", app)
            yield directory, gradio_client.Client(url, token=False, verbose=False, analytics_enabled=False)
        finally:
            app.kill()


def copy_numba_cache(package_copy):
    """Avoid compiling the game, which is slow. numba validates its cache by the source's modification time."""
    for source in package_copy.rglob("*.py"):
        original = ROOT / "hub_datasets" / source.relative_to(package_copy)
        shutil.copystat(original, source)
        for cached in original.parent.glob(f"__pycache__/{source.stem}.*.nb[ci]"):
            (source.parent / "__pycache__").mkdir(exist_ok=True)
            shutil.copy(cached, source.parent / "__pycache__")


def wait_for_server(url, app):
    deadline = time.monotonic() + 180
    while app.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), urlopen(url, timeout=30):
            return
        time.sleep(0.1)
    pytest.fail("the Space did not start")


def test_metric_space_scores_after_invalid_input(tmp_path):
    with run_published_space("metric", "sim", tmp_path) as (directory, client):
        with pytest.raises(gradio_client.exceptions.AppError, match="unequal lengths"):
            client.predict("[[1, 0], [0, 1]]", "[[1, 0]]", api_name="/score")
        assert client.predict("[[3, 4]]", "[[1, 0]]", api_name="/score") == {"sim": pytest.approx(0.6)}
    assert not any(directory.rglob("*.safetensors")) and (directory / "mugen_story/LICENSE").is_file()


def test_demo_space_starts_with_only_its_required_starters(tmp_path):
    with run_published_space("space", "demo", tmp_path) as (directory, client):
        labels = {entry["props"].get("label") for entry in client.config["components"]}
    assert {"Generate", "Story", "Search", "Explore", "Results"} <= labels
    starter_directory = directory / "mugen_story/models/starters"
    starters = {entry.relative_to(starter_directory).parts[0] for entry in starter_directory.rglob("*.safetensors")}
    assert starters == set(re.findall(r'starter\("(\w+)"\)', (directory / "app.py").read_text()))
    assert [entry.name for entry in directory.glob("*.py")] == ["app.py"]


@pytest.mark.parametrize("name", METRICS)
def test_metric_export_contains_space_and_evaluate_files(name):
    files = ms.publish_metric(name, "me/my-score", dry_run=True).files
    assert {"app.py", "README.md", "requirements.txt", f"{name}.py", "my-score.py", "mugen_story/errors.py"} <= set(
        files
    )
    assert not [file for file in files if "__pycache__" in file or file.startswith("mugen_story/mugen_story")]
