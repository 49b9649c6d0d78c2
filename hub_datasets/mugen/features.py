"""A `datasets` feature that stores game state, and renders video or audio when a row is read."""

import inspect
import json
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.mixer import Mixer
from mugen_story.hub_datasets.art.packs import ArtPack, load_art_pack
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.locations import register_location, resolve_location
from mugen_story.media import decode_array, decode_audio, encode_array

from .modalities import compute_modality, select_frame_indices

_NPY_MAGIC, _FLAC_MAGIC = b"\x93NUMPY", b"fLaC"
decode_episode_cached = lru_cache(maxsize=1)(Episode.from_bytes)  # All columns of a row store the same state.
TERMINATOR = b"<end of value>"


def terminate_value(value: bytes) -> bytes:
    """Protect a stored value from the "numpy" and "torch" formats, which drop trailing NUL bytes.

    Args:
        value: The content of a `GameView` cell.

    Returns:
        `value`, followed by `TERMINATOR` if it ends in NUL. `decode_example` removes that suffix.
    """
    return value + TERMINATOR if value.endswith(b"\0") else value


@dataclass
class GameView:
    """A binary column that decodes to one modality of an episode.

    Args:
        modality: "video", "semantic_map", "actions", "boxes", "audio" or "episode".
        options: JSON of the keyword arguments of `Renderer`, plus `frames` and `fps`, or of `Mixer`.
        decode: Whether `datasets` decodes the column, instead of returning its bytes.
    """

    modality: str = "episode"
    options: str = "{}"
    decode: bool = True
    _type: str = field(default="GameView", init=False, repr=False)

    # The directory that `options` references by digest. It is not a field, so it is pickled but is in no schema.
    location = cast(str | None, None)

    def with_location(self, location: PathLike | None) -> Self:
        """Set `location`, and return this feature.

        Args:
            location: The directory of the custom art, or the dataset that holds the videos. None leaves it unset.
        """
        self.location = None if location is None else os.fspath(location)
        return self

    def __call__(self) -> pa.DataType:
        """Return the Arrow storage type."""
        return pa.binary()

    def encode_example(self, value: bytes | np.ndarray | Episode) -> bytes:
        """Encode a value that `Dataset.map` writes back.

        Args:
            value: The stored bytes, an episode, or an array that the mapped function returned.

        Returns:
            The bytes, packed game state, or the array in NPY format.
        """
        if isinstance(value, bytes):
            return terminate_value(value)
        return terminate_value(value.to_bytes() if isinstance(value, Episode) else encode_array(value))

    def cast_storage(self, storage: pa.Array) -> pa.Array:
        """Convert an Arrow column to binary storage.

        `Dataset.map` converts arrays to nested lists, which would otherwise be read back as Python lists.

        Args:
            storage: A binary column, or a column of nested lists.

        Returns:
            A binary column. Each nested list is encoded as an NPY array.
        """
        if storage.null_count and pa.types.is_nested(storage.type):
            encoded = iter(
                self.cast_storage(storage.drop_null()).to_pylist() if storage.null_count < len(storage) else ()
            )
            return pa.array(
                [next(encoded) if is_valid else None for is_valid in storage.is_valid().to_pylist()], pa.binary()
            )
        values, shape = storage, [len(storage)]
        while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            lengths = values.value_lengths().unique()
            if len(lengths) > 1 and len(storage) > 1:
                return pa.concat_arrays([self.cast_storage(storage.slice(row, 1)) for row in range(len(storage))])
            values, shape = values.flatten(), [*shape, lengths[0].as_py()]
        if len(shape) == 1:
            return storage.cast(pa.binary())
        arrays = values.to_numpy(zero_copy_only=False).reshape(shape)
        return pa.array(map(self.encode_example, arrays), pa.binary())

    def decode_example(self, value: bytes, token_per_repo_id: Any = None) -> np.ndarray | Episode:
        """Decode a stored value.

        Args:
            value: Packed game state, an NPY array or FLAC audio.
            token_per_repo_id: Unused. `datasets` passes it to every feature.

        Returns:
            An `Episode` if `modality` is "episode", or else the rendered or stored array.
        """
        value = value.removesuffix(TERMINATOR)
        if value.startswith(_NPY_MAGIC):
            array = decode_array(value)
            return Episode.from_bytes(array.astype(np.uint8).tobytes()) if self.modality == "episode" else array
        if value.startswith(_FLAC_MAGIC):
            return decode_audio(value, "A clip's recorded audio")
        if self.modality == "episode":
            return Episode.from_bytes(value)
        return _get_render_function(self.modality, self.options, self.location)(decode_episode_cached(value))


def build_view_options(
    pack: ArtPack, size: int, modalities: Collection[str], tracks: Collection[str], render_options: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], Mixer]:
    """Validate and collect the options of `GameView` columns, so that errors occur here and not in a loader's worker.

    Args:
        pack: The art pack.
        size: Frame height and width in pixels.
        modalities: The requested modalities.
        tracks: "effects", "music" or both.
        render_options: Further keyword arguments of `Renderer`.

    Returns:
        The options of video columns, the options of audio columns, and the mixer that the latter describe.
    """
    renderer = Renderer(size, pack, **render_options)
    mixer = Mixer(pack, tracks, theme=renderer.theme)
    if not {"video", "semantic_map", "boxes"}.isdisjoint(modalities):
        pack.read("mugen/stand")  # Fail now if the official art is unavailable.
    art = register_location(pack.digest, str(pack.directory)) if pack.directory else pack.name
    art_options = {"art": art, "art_digest": pack.digest}
    audio_options = {"tracks": sorted(mixer.tracks), "theme": renderer.theme}
    return art_options | render_options | {"size": renderer.size}, art_options | audio_options, mixer


def check_render_options(render_options: Collection[str]) -> None:
    """Raise `MugenStoryError` for a keyword argument that neither a loader nor `Renderer` accepts.

    Args:
        render_options: The names of the loader's remaining keyword arguments.
    """
    choices = [name for name in inspect.signature(Renderer).parameters if name not in ("size", "art")]
    for name in render_options:
        check_choice("option", name, choices)


def parse_view_options(options: str, location: str | None) -> dict[str, Any]:
    """Parse the `options` of a column of game state.

    Args:
        options, location: The attributes of its `GameView`.

    Returns:
        The options, in which `art` is an `ArtPack`.
    """
    settings = json.loads(options)
    pack = load_art_pack(location or resolve_location(settings["art"]))
    if pack.digest != settings.pop("art_digest"):
        raise MugenStoryError(f"The art in {pack.directory} changed after these rows were loaded. Load them again.")
    return settings | {"art": pack}


@lru_cache(maxsize=32)
def _get_render_function(modality: str, options: str, location: str | None) -> Callable[[Episode], np.ndarray]:
    settings = parse_view_options(options, location)
    if modality == "audio":
        return Mixer(**settings).mix
    frames, fps = settings.pop("frames"), settings.pop("fps", None)
    renderer = Renderer(**settings)
    return lambda episode: compute_modality(
        modality, renderer, episode, select_frame_indices(len(episode), frames, fps)
    )
