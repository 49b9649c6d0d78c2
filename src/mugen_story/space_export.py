"""Export of a self-contained Space: an app's files and a copy of this package."""

from collections.abc import Collection, Iterator
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from mugen_story.uploads import link_file

PACKAGE_NAME = "mugen_story"
DELETE_PATTERNS = (f"{PACKAGE_NAME}/*",)
INDEX_FILES = ("app.py",)
_SUBPACKAGES = ("hub_datasets", "models", "training", "evaluation", "spaces")
# An allowlist, because an editable installation also contains caches and the user's files.
_EXPORTED_SUFFIXES = {
    *(".py", ".typed", ".md", ".txt", ".tsv", ".yaml", ".json", ".safetensors"),
    *(".html", ".css", ".js", ".svg", ".png", ".flac"),
}


def get_subpackage_directory(subpackage: str) -> Path:
    """Locate a subpackage without importing it.

    Args:
        subpackage: A name such as "models".

    Returns:
        Its directory, which an editable installation keeps outside the package's directory.
    """
    spec = find_spec(f"{PACKAGE_NAME}.{subpackage}")
    assert spec and spec.origin
    return Path(spec.origin).parent


def write_space(app_directory: Path, output_directory: Path, starters: Collection[str] = ()) -> None:
    """Fill a directory with links to the files of a Space.

    Args:
        app_directory: Contains `app.py`. If it is a Python package, its other modules are not linked at the top level,
            because `app.py` imports them from the copy of `mugen_story`.
        output_directory: The root of the Space.
        starters: The names of the starter models to include.
    """
    is_package = (app_directory / "__init__.py").is_file()
    for relative_path in _list_exported_files(app_directory):
        if not is_package or relative_path.suffix != ".py" or relative_path.stem == "app":
            link_file(app_directory / relative_path, output_directory / relative_path)

    package_directory, package_copy = Path(__file__).parent, output_directory / PACKAGE_NAME
    for relative_path in _list_exported_files(package_directory, exclude=_SUBPACKAGES):
        link_file(package_directory / relative_path, package_copy / relative_path)
    for subpackage in _SUBPACKAGES:
        directory = get_subpackage_directory(subpackage)
        for relative_path in _list_exported_files(directory):
            components = (subpackage, *relative_path.parts)
            is_starter_file = components[:2] == ("models", "starters") and len(components) > 3
            if not is_starter_file or components[2] in starters:
                link_file(directory / relative_path, package_copy / subpackage / relative_path)

    for file in metadata.files("mugen-story") or ():
        if file.name in ("LICENSE", "NOTICE"):
            link_file(Path(str(file.locate())), package_copy / file.name)


def _list_exported_files(directory: Path, exclude: Collection[str] = ()) -> Iterator[Path]:
    """Yield paths relative to `directory`. `exclude` applies only to its direct children."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "__pycache__")) or path.name in exclude:
            continue
        if path.is_dir():
            yield from (path.name / relative_path for relative_path in _list_exported_files(path))
        elif path.suffix in _EXPORTED_SUFFIXES:
            yield Path(path.name)
