from dataclasses import replace

import numpy as np
import pytest

from mugen_story import MugenStoryError
from mugen_story.hub_datasets.art.labels import LABELS


@pytest.mark.parametrize("size", [32, 33, 100, 1400])
def test_semantic_map_labels_the_pixels_that_sprites_cover(size, clips):
    for clip in clips[:3]:
        video, labels = clip.render(size, 2), clip.semantic_map(size, 2)
        assert (video.shape, video.dtype, labels.shape) == ((2, size, size, 3), np.uint8, (2, size, size))
        is_changed = (video != clip.render(size, 2, layers=("background", "tiles", "monsters"))).any(axis=-1)
        is_mugen = labels >= LABELS["shield"]
        assert not (is_changed & ~is_mugen).any()
        assert is_changed.sum() > 0.9 * is_mugen.sum() > 0


def test_frames_are_evenly_spaced_from_frame_zero(clips):
    assert np.array_equal(clips[0].render(64, 32), clips[0].render(64)[::3])


def test_theme_override_equals_episode_with_that_theme(clips):
    assert np.array_equal(
        replace(clips[0], theme=0).render(64, 4, theme="space"), replace(clips[0], theme=1).render(64, 4)
    )


@pytest.mark.parametrize("zoom", [2, 4.7, 9, 12])
def test_zoom_scales_mugen_and_keeps_mugen_visible(zoom, clips):
    def measure_area(**options):
        return (clips[0].semantic_map(512, 8, layers="mugen", boxes="mugen", **options) > 0).sum(axis=(1, 2))

    assert measure_area(zoom=zoom).min() > 0
    assert np.median(measure_area(zoom=zoom) / measure_area()) == pytest.approx((zoom / 5.5) ** 2, rel=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 31},
        {"size": 1401},
        {"frames": 0},
        {"frames": 10**6},
        {"zoom": 0},
        {"theme": "lava"},
        {"layers": ["sky"]},
    ],
)
def test_invalid_options_raise(options, clips):
    with pytest.raises(MugenStoryError):
        clips[0].render(**options)
