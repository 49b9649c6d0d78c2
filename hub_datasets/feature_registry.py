"""Registers this package's column types with `datasets`, so that saved rows load after `import mugen_story`.

Neither `datasets` nor the renderer is imported here, because both are slow to import.
"""

import sys
import warnings
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, ClassVar

_FEATURES_MODULE = "datasets.features.features"
_MODULE_BY_TYPE = {"GameView": "mugen.features", "StoryView": "stories.features", "VideoView": "videos.features"}


@dataclass
class _LazyFeature:
    """Has the fields that `datasets` reads from a saved schema, and constructs the feature class of the same name."""

    module: ClassVar[str]
    modality: str
    options: str
    decode: bool

    def __new__(cls, **fields: Any) -> Any:
        return getattr(import_module(f"{__package__}.{cls.module}"), cls.__name__)(**fields)


def _register_features(features_module: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # `datasets` warns that custom features are experimental
        for name, module in _MODULE_BY_TYPE.items():
            features_module.register_feature(type(name, (_LazyFeature,), {"module": module}), name)


class _PostImportFinder:
    """A `sys.meta_path` finder that registers the features when `datasets` is imported later."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _FEATURES_MODULE or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        loader: Any = spec.loader
        execute_module = loader.exec_module

        def execute_and_register(module: Any) -> None:
            execute_module(module)
            _register_features(module)

        loader.exec_module = execute_and_register
        return spec


if _FEATURES_MODULE in sys.modules:
    _register_features(import_module(_FEATURES_MODULE))
else:
    sys.meta_path.insert(0, _PostImportFinder())
