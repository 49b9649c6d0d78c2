"""Device selection."""

import pytest
import torch

from mugen_story.models.utils.devices import get_default_device


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "environment", "expected"),
    [
        (True, False, {}, "cuda"),
        (True, False, {"WORLD_SIZE": "2"}, "cuda"),
        (False, True, {}, "mps"),
        (False, True, {"WORLD_SIZE": "2"}, "cpu"),
        (False, True, {"ACCELERATE_USE_CPU": "true"}, "cpu"),
        (False, True, {"ACCELERATE_USE_CPU": "false"}, "mps"),
        (False, False, {}, "cpu"),
    ],
)
def test_default_device_is_the_available_accelerator(has_cuda, has_mps, environment, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr("os.environ", environment.copy())
    assert get_default_device().type == expected
