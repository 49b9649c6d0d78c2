"""Tests of the disk cache of features and embeddings."""

import numpy as np
import pytest

from mugen_story.evaluation.array_cache import ArrayCache


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes(len(content) - 200),
    ],
    ids=["empty", "truncated", "zero-filled"],
)
def test_corrupted_entry_is_recomputed_and_replaced(corrupt, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path)
    cache, expected = ArrayCache("features"), np.arange(100.0)
    cache.get_or_compute("key", lambda: expected)
    (path,) = tmp_path.rglob("*.npy")
    path.write_bytes(corrupt(path.read_bytes()))
    assert np.array_equal(cache.get_or_compute("key", lambda: expected), expected)
    assert np.array_equal(cache.get_or_compute("key", lambda: pytest.fail("cache miss")), expected)


def test_unwritable_directory_disables_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "file")
    assert ArrayCache("features").get_or_compute("key", lambda: np.ones(2)).tolist() == [1, 1]
