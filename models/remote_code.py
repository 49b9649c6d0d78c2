"""Export a model's source files with its checkpoint, so that `AutoModel` loads it without this package.

transformers resolves remote code within a single directory, so the export is flat. Every exported file must therefore

1. have a unique base name,
2. import relatively from a module, and never from a package, and
3. import nothing from `mugen_story`.
"""

import inspect
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

_RELATIVE_IMPORT = re.compile(r"^(?P<prefix> *from )(?P<dots>\.+)(?P<package>[\w.]*?)(?P<module>\w+) import", re.M)


def find_source_files(entry_files: Iterable[Path]) -> list[Path]:
    """Follow the relative imports of source files transitively.

    Args:
        entry_files: The files that define a model and its config.

    Returns:
        `entry_files` and every file that they import relatively, sorted.
    """
    source_files: set[Path] = set()
    pending_files = list(entry_files)
    while pending_files:
        path = pending_files.pop()
        if path in source_files:
            continue
        source_files.add(path)
        for match in _RELATIVE_IMPORT.finditer(path.read_text("utf-8")):
            package_directory = path.parents[len(match["dots"]) - 1].joinpath(*match["package"].split("."))
            pending_files.append(package_directory / f"{match['module']}.py")
    return sorted(source_files)


def flatten_imports(source: str) -> str:
    """Rewrite relative imports as sibling imports, such as `..layers.attention` as `.attention`.

    Args:
        source: The code of a module.

    Returns:
        The code for a directory without subpackages.
    """
    return _RELATIVE_IMPORT.sub(r"\g<prefix>.\g<module> import", source)


def set_remote_code(model: PreTrainedModel, directory: Path, *, enabled: bool) -> None:
    """Add or remove the source files and the `auto_map` of a saved model.

    This replaces transformers' `register_for_auto_class`, which treats every class with "Tokenizer" in its name as a
    text tokenizer. Source files of the package in `directory` are never overwritten or deleted.

    Only this package's code is exported. A user's subclass is saved with the code of its base class, unless it opts
    in with `register_for_auto_class`. A model with its own `model_type` is saved without code.

    Args:
        model: The model that was saved.
        directory: The directory with its `config.json`.
        enabled: Whether the checkpoint should contain the code. If False, only unmodified copies are deleted.

    Raises:
        ValueError: If `enabled`, and an exported file would replace a source file with different content.
    """
    model_class = _find_package_class(type(model))
    if enabled and model_class is not type(model) and vars(type(model)).get("_auto_class"):
        return  # transformers has written the subclass's file and the `auto_map`
    config_class = model_class.config_class
    if config_class is None or not config_class.model_type or config_class.model_type != model.config.model_type:
        auto_classes = {}
    else:
        auto_classes = {"AutoConfig": config_class, "AutoModel": model_class}
    entry_files = {auto_name: Path(inspect.getfile(cls)) for auto_name, cls in auto_classes.items()}
    source_files = find_source_files(entry_files.values())

    pending_exports = {}
    for source_file in source_files:
        target, code = directory / source_file.name, flatten_imports(source_file.read_text("utf-8"))
        if not _is_source_file(target, source_files):
            pending_exports[target] = code.encode()
        elif enabled and target.read_text("utf-8") != code:
            raise ValueError(
                f"Exporting remote code would overwrite the source file {target}. "
                "Save to another directory, or pass remote_code=False."
            )
    for target, content in pending_exports.items():
        if enabled:
            target.write_bytes(content)
        elif target.is_file() and target.read_bytes() == content:
            target.unlink()

    config_path = directory / "config.json"
    config = json.loads(config_path.read_bytes())
    config.pop("auto_map", None)
    if enabled and auto_classes:
        config["auto_map"] = {name: f"{entry_files[name].stem}.{cls.__name__}" for name, cls in auto_classes.items()}
    config_path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def _find_package_class(cls: type) -> Any:
    """Return the first class in the MRO of `cls` that this package, or its copy in a checkpoint, defines."""
    return next(base for base in cls.__mro__ if base.__module__.startswith(f"{__name__.rpartition('.')[0]}."))


def _is_source_file(path: Path, source_files: Iterable[Path]) -> bool:
    """Return whether `path` is one of `source_files`, a link to one, or any other module of this package."""
    if not path.exists():
        return False
    if any(path.samefile(source_file) for source_file in source_files):
        return True
    if __package__ != "mugen_story.models" or not path.with_name("__init__.py").exists():
        return False
    package_directory = Path(__file__).parents[1]
    roots = [package_directory, *package_directory.iterdir()]  # in a checkout, the subpackages are symbolic links
    return any(path.resolve().is_relative_to(root.resolve()) for root in roots)
