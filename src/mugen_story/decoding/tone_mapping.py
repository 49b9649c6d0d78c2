"""Conversion of HDR video (ITU-R BT.2100, HLG or PQ) to SDR."""

from functools import cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc

HDR_TRANSFERS = (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2
_DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
_KNEE = 0.75  # the fraction of reference white above which highlights are compressed
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4")
_P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]], "f4")
_GAMUT_MATRICES: dict[int, np.ndarray] = {
    ColorPrimaries.BT709: np.eye(3, dtype=np.float32),
    ColorPrimaries.SMPTE432: _P3_TO_BT709,
}


def tone_map(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Map HDR to SDR. Colors below 75% of reference white are preserved, and brighter ones keep their hue.

    Args:
        signal: Nonlinear RGB, uint16 `(height, width, 3)`.
        transfer: One of `HDR_TRANSFERS`.
        primaries: A `ColorPrimaries` value. Unspecified primaries are BT.2020.

    Returns:
        BT.709 RGB, uint8 `(height, width, 3)`.
    """
    light = _build_linearization_table(transfer)[signal]
    if transfer == ColorTrc.ARIB_STD_B67:
        gain = (light @ _BT2020_LUMINANCE) ** (_HLG_SYSTEM_GAMMA - 1) * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS)
        light *= gain[..., None]
    light = np.maximum(light @ _GAMUT_MATRICES.get(primaries, _BT2020_TO_BT709).T, 0)
    peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), np.maximum(light[..., 2], _KNEE))
    excess = peak - _KNEE
    light *= ((_KNEE + excess / (1 + excess / (1 - _KNEE))) / peak)[..., None]
    return (255 * light ** (1 / _DISPLAY_GAMMA) + 0.5).astype(np.uint8)


@cache
def _build_linearization_table(transfer: int) -> np.ndarray:
    """Map each 16-bit code to scene light in [0, 1] for HLG, or to multiples of reference white for PQ."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == ColorTrc.ARIB_STD_B67:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        root = signal ** (1 / 78.84375)
        light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light *= 10_000 / _REFERENCE_WHITE_NITS
    return light.astype(np.float32)
