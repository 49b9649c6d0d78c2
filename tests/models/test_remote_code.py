"""The export of remote code: its preconditions, and the protection of the package's source files."""

import ast
import inspect
import shutil
from pathlib import Path

import pytest
import torch
from support import read_json
from support.models import MODEL_CLASSES, create_gpt

from mugen_story.models import remote_code
from mugen_story.models.configuration_utils import MugenConfig
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.remote_code import find_source_files, flatten_imports, set_remote_code


@pytest.fixture(scope="module")
def source_files():
    classes = [cls for model_class in MODEL_CLASSES for cls in (model_class, model_class.config_class)]
    return find_source_files(Path(inspect.getfile(cls)) for cls in classes)


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """A copy of `models/`, which the exporter treats as the installed package."""
    original = Path(remote_code.__file__).parent
    copy = tmp_path / "mugen_story" / "models"
    shutil.copytree(original, copy, ignore=shutil.ignore_patterns("__pycache__", "starters"))
    get_file = inspect.getfile

    def get_copied_file(value):
        path = Path(get_file(value))
        return str(copy / path.relative_to(original) if path.is_relative_to(original) else path)

    monkeypatch.setattr(inspect, "getfile", get_copied_file)
    monkeypatch.setattr(remote_code, "__file__", str(copy / "remote_code.py"))
    return copy


def list_imports(source):
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]


def read_sources(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.py")}


def test_exported_files_have_unique_base_names(source_files):
    names = [path.name for path in source_files]
    assert len(MODEL_CLASSES) >= 12
    assert sorted(names) == sorted(set(names))


def test_exported_files_import_relatively_only_from_exported_modules(source_files):
    module_names = {path.stem for path in source_files}
    for path in source_files:
        for node in list_imports(flatten_imports(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1 and node.module in module_names, f"{path}:{node.lineno}"


def test_exported_files_do_not_import_the_package(source_files):
    for path in source_files:
        for node in list_imports(path.read_text("utf-8")):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module or ""]
            assert all(name.partition(".")[0] != "mugen_story" for name in names), f"{path}:{node.lineno}"


@pytest.mark.parametrize("subdirectory", [".", "gpt", "layers", "utils", "kernels"])
def test_disabling_remote_code_does_not_delete_source_files(subdirectory, package_copy):
    sources = read_sources(package_copy)
    create_gpt().save_pretrained(package_copy / subdirectory, remote_code=False)
    assert read_sources(package_copy) == sources


@pytest.mark.parametrize("subdirectory", [".", "gpt", "layers", "conversion"])
def test_enabling_remote_code_does_not_overwrite_source_files(subdirectory, package_copy):
    (package_copy / "conversion" / "sampling.py").write_text("# An unrelated module with an exported name.\n")
    sources = read_sources(package_copy)
    with pytest.raises(ValueError, match="would overwrite the source file"):
        create_gpt().save_pretrained(package_copy / subdirectory)
    assert read_sources(package_copy) == sources


def test_enabling_remote_code_does_not_write_through_links(package_copy, tmp_path):
    sources = read_sources(package_copy)
    (tmp_path / "attention.py").symlink_to(package_copy / "gpt" / "modeling_gpt.py")
    with pytest.raises(ValueError, match="would overwrite the source file"):
        create_gpt().save_pretrained(tmp_path)
    assert read_sources(package_copy) == sources


def test_disabling_remote_code_deletes_only_unmodified_copies(tmp_path):
    model = create_gpt()
    model.save_pretrained(tmp_path)
    (tmp_path / "attention.py").write_text("# Modified by the user.\n")
    set_remote_code(model, tmp_path, enabled=False)
    assert [path.name for path in tmp_path.glob("*.py")] == ["attention.py"]
    assert "auto_map" not in (tmp_path / "config.json").read_text()


def test_subclass_is_saved_with_the_code_of_its_base_class(tmp_path):
    model = create_gpt()
    model.save_pretrained(tmp_path / "base")
    subclass = type("CustomGPT", (type(model),), {"__module__": __name__})
    subclass(model.config).save_pretrained(tmp_path / "subclass")
    names = [{path.name for path in (tmp_path / name).iterdir()} for name in ("base", "subclass")]
    assert names[0] == names[1]
    assert read_json(tmp_path / "subclass/config.json")["auto_map"]["AutoModel"] == "modeling_gpt.MugenGPT"


def test_model_with_its_own_model_type_is_saved_without_code(tmp_path):
    class CustomConfig(MugenConfig):
        model_type = "custom"

    class CustomModel(MugenModel):
        config_class = CustomConfig

        def __init__(self, config):
            super().__init__(config)
            self.linear = torch.nn.Linear(1, 1)
            self.post_init()

    CustomModel(CustomConfig()).save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.py")) and "auto_map" not in read_json(tmp_path / "config.json")
