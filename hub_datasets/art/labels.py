"""The class labels of semantic maps, and MUGEN's color palette for them."""

import numpy as np

_COLORS = {
    "background": "000000",
    "lava": "800000",
    "lava_top": "ff0000",
    "wall": "8b4513",
    "surface": "00ff00",
    "cliff_left": "008000",
    "cliff_right": "006400",
    "ladder": "f4a460",
    "crate": "cd853f",
    "worm": "ffc0cb",
    "ladybug": "d2691e",
    "snail": "ff00ff",
    "mouse": "e6e6fa",
    "slime": "00bfff",
    "face": "9acd32",
    "bee": "ffd700",
    "gear": "a9a9a9",
    "barnacle": "9400d3",
    "frog": "7fffd4",
    "coin": "ffff00",
    "gem": "ff4500",
    "shield": "ffffff",
    "mugen": "0000ff",
}
LABELS = {name: label for label, name in enumerate(_COLORS)}
FIRST_SPRITE_LABEL = LABELS["worm"]  # This label and all higher ones are monsters, coins, gems, the shield and Mugen.
_PALETTE = np.array([list(bytes.fromhex(color)) for color in _COLORS.values()], np.uint8)


def colour_map(semantic_map: np.ndarray) -> np.ndarray:
    """Convert semantic labels to RGB.

    Args:
        semantic_map: Integer labels of any shape, such as `(frame_count, height, width)`.

    Returns:
        uint8 array of shape `(*semantic_map.shape, 3)`.
    """
    return _PALETTE.take(semantic_map, axis=0)
