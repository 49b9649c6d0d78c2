"""Procedural generation of the built-in art pack."""

from pathlib import Path

from .backgrounds import draw_backgrounds
from .monsters import draw_monsters
from .mugen import draw_mugen
from .music import synthesize_music
from .sounds import synthesize_effects
from .synth import write_flac
from .tiles import draw_ground, draw_tiles

_IMAGE_GENERATORS = {
    "mugen": draw_mugen,
    "monsters": draw_monsters,
    "tiles": draw_tiles,
    "ground": draw_ground,
    "backgrounds": draw_backgrounds,
}
_AUDIO_GENERATORS = {"sounds": synthesize_effects, "music": synthesize_music}


def write_pack(output_directory: Path) -> None:
    """Write all images and audio of the built-in pack. The output is deterministic.

    Args:
        output_directory: Directory to write to. It gets one subdirectory for each group of assets.
    """
    for group in (*_IMAGE_GENERATORS, *_AUDIO_GENERATORS):
        (output_directory / group).mkdir(parents=True, exist_ok=True)
    for group, draw_images in _IMAGE_GENERATORS.items():
        for name, image in draw_images().items():
            image.save(output_directory / group / f"{name}.png")
    for group, synthesize in _AUDIO_GENERATORS.items():
        for name, waveform in synthesize().items():
            write_flac(output_directory / group / f"{name}.flac", waveform)
