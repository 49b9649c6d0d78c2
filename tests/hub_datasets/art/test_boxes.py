import numpy as np
import pytest
from support.game import create_corridor_level

from mugen_story import Episode
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL, LABELS


@pytest.mark.parametrize("options", [{"size": 128}, {"size": 50, "zoom": 9}, {"size": 64, "layers": ["monsters"]}])
def test_boxes_are_tight_and_cover_every_entity_pixel_of_semantic_maps(level_episodes, options):
    for episode in level_episodes[::2]:
        maps = episode.semantic_map(frames=12, **options)
        covered = np.zeros_like(maps, bool)
        for frame, label, _, left, top, right, bottom in episode.find_boxes(frames=12, **options):
            mask = maps[frame, top:bottom, left:right] == label
            assert all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
            covered[frame, top:bottom, left:right] |= mask
        assert np.array_equal(covered, maps >= FIRST_SPRITE_LABEL)


def test_entities_keep_distinct_ids_until_they_are_collected():
    episode = Episode.from_actions(create_corridor_level("211"), [1] * 60)
    boxes = episode.find_boxes(128)
    assert len(np.unique(boxes[:, [0, 2]], axis=0)) == len(boxes)
    labels = np.unique(boxes[:, 1:3], axis=0)[:, 0].tolist()
    assert labels == [LABELS[name] for name in ("coin", "coin", "gem", "shield", "mugen")]
    gem_frame = next(event.start for event in episode.events if event.kind == "gem")
    assert boxes[boxes[:, 1] == LABELS["gem"], 0].tolist() == list(range(gem_frame))
    assert boxes[boxes[:, 1] == LABELS["mugen"], 0].tolist() == list(range(len(episode)))
    assert np.array_equal(episode[20:21].find_boxes(128)[:, 1:], boxes[boxes[:, 0] == 20, 1:])
