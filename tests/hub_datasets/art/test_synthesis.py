from itertools import combinations
from pathlib import Path

import av
import numpy as np
from PIL import Image

from mugen_story.hub_datasets.art import synthesis

BUILTIN = Path(synthesis.__file__).parents[1] / "builtin"


def read_waveform(path: Path) -> np.ndarray:
    with av.open(str(path)) as container:
        return np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]) / 32768


def read_premultiplied_image(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGBA").convert("RGBa")) / 255


def list_files(directory: Path) -> list[Path]:
    return sorted(path.relative_to(directory) for path in directory.glob("*/*"))


def test_write_pack_reproduces_builtin_pack(tmp_path: Path) -> None:
    synthesis.write_pack(tmp_path)
    assert list_files(tmp_path) == list_files(BUILTIN)
    for name in list_files(BUILTIN):
        read, tolerance = (read_premultiplied_image, 0.01) if name.suffix == ".png" else (read_waveform, 0.001)
        assert np.abs(read(tmp_path / name) - read(BUILTIN / name)).max() < tolerance, name


def test_monsters_differ_at_six_pixels() -> None:
    paths = [path for path in BUILTIN.glob("monsters/*.png") if "_" not in path.stem]
    thumbnails = {path.stem: np.asarray(Image.open(path).resize((6, 6))) / 255 for path in paths}
    assert len(thumbnails) == 10
    for first, second in combinations(thumbnails, 2):
        overlap = (thumbnails[first][..., 3] > 0) & (thumbnails[second][..., 3] > 0)
        distances = np.linalg.norm(thumbnails[first][overlap, :3] - thumbnails[second][overlap, :3], axis=1)
        assert distances.mean() > 0.3, (first, second)


def compute_onset_spectrogram(path: Path) -> np.ndarray:
    """Return the flattened magnitude spectrogram of the first 130 ms, with unit norm."""
    onset = np.pad(read_waveform(path), (0, 2880))[:2880].reshape(-1, 192)
    magnitudes = np.abs(np.fft.rfft(onset * np.hanning(192))).ravel()
    return magnitudes / np.linalg.norm(magnitudes)


def test_effects_differ_in_first_130_ms() -> None:
    spectrograms = {path.stem: compute_onset_spectrogram(path) for path in BUILTIN.glob("sounds/*.flac")}
    assert len(spectrograms) == 8
    for first, second in combinations(spectrograms, 2):
        assert spectrograms[first] @ spectrograms[second] < 0.6, (first, second)
