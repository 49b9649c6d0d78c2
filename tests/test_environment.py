"""The test environment: pinned dependencies, and isolation from the caller's Hugging Face settings."""

import json
import os
import re
import subprocess
import sys
from configparser import ConfigParser

from huggingface_hub import hf_hub_download
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT
from support.hub import Repository, run_mock_hub


def test_constraints_pin_every_installed_requirement_within_its_range():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    assert [line for line in lines if line.startswith(("nvidia-", "cuda-", "triton="))] == []
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    extras = re.search(r"EXTRAS := (.+)", (ROOT / "Makefile").read_text())[1].split(",")
    groups = [config["options"]["install_requires"], *(config["options.extras_require"][name] for name in extras)]
    for requirement in map(Requirement, "\n".join(groups).split()):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_conftest_removes_the_callers_hub_settings():
    settings = {
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_CACHE": "cache",
        "HF_TOKEN": "hf_example",
        "HUGGING_FACE_HUB_TOKEN": "hf_example",
        "HUGGINGFACE_CO_STAGING": "1",
        "TRANSFORMERS_OFFLINE": "1",
    }
    command = [sys.executable, "-c", "import conftest, json, os; print(json.dumps(list(os.environ)))"]
    output = subprocess.check_output(command, cwd=ROOT / "tests", env=os.environ | settings)
    assert not settings.keys() & set(json.loads(output))


def test_in_process_download_uses_the_mock_hub(tmp_path):
    with run_mock_hub() as hub:
        repository = hub.repos["model", "me/example"] = Repository(private=False)
        repository.files["config.json"] = b"{}"
        hf_hub_download("me/example", "config.json", local_dir=tmp_path)
    assert (tmp_path / "config.json").read_bytes() == b"{}"
