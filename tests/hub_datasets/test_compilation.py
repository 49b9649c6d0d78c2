import re
from importlib import import_module

import numba
import pytest
from support import ROOT

KERNEL_SOURCE = """
from mugen_story.hub_datasets.compilation import compile_kernel

@compile_kernel(nogil=True)
def add_one(value):
    return value + 1
"""


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernel_compiles_and_is_cached_only_if_directory_is_writable(tmp_path, monkeypatch, is_writable):
    module_name = f"kernel_{is_writable}"
    (tmp_path / f"{module_name}.py").write_text(KERNEL_SOURCE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    if not is_writable:  # Root ignores permissions, but cannot create a directory at the path of a file.
        (tmp_path / "__pycache__").touch()
        for name in ("HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, str(tmp_path / "__pycache__"))
    monkeypatch.syspath_prepend(tmp_path)
    add_one = import_module(module_name).add_one
    assert (add_one(1), len(add_one.signatures), add_one.targetoptions["nogil"]) == (2, 1, True)
    assert any(tmp_path.rglob("*.nbi")) == is_writable


def test_game_and_models_have_identical_compilation_modules():
    assert (ROOT / "hub_datasets/compilation.py").read_text() == (ROOT / "models/kernels/compilation.py").read_text()


def test_every_cached_kernel_uses_compile_kernel():
    paths = [
        path for name in ("hub_datasets", "models", "training", "evaluation") for path in (ROOT / name).rglob("*.py")
    ]
    assert {path.name for path in paths if re.search(r"\bcache=True", path.read_text())} == {"compilation.py"}
