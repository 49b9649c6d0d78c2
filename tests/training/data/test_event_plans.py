"""Event plan labels, compared with rendered semantic maps."""

import numpy as np

from mugen_story.hub_datasets.art.labels import LABELS
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.game.rules import MONSTERS
from mugen_story.training.data.event_plans import EVENT_PLAN_SIZES, create_event_plan, find_targets, select_targets


def test_event_plans_match_rendered_object_positions(level_episodes):
    checked = set()
    for level in level_episodes:
        frame_indices, targets = np.arange(0, len(level), 6), find_targets(level)
        plan = create_event_plan(level, frame_indices, targets, 128).astype(int)
        assert plan.shape == (len(frame_indices), 12) and (plan < EVENT_PLAN_SIZES).all()
        assert (plan[:, 11] % 3 > 0).sum() <= len(level.eaten)
        maps = [
            Renderer(128, layers=layer).render_frames(level, frame_indices, labels=True)
            for layer in ("monsters", "tiles")
        ]
        for fields, monster_map, tile_map in zip(plan.tolist(), *maps):
            objects = []
            if fields[4] in (1, 2):  # a living monster
                objects.append((MONSTERS[fields[5] - 1], fields[6], (fields[7] - 1) / 2, monster_map))
            if fields[8]:
                objects.append(
                    (("coin", "gem", "ladder", "ladder")[fields[8] - 1], fields[9], fields[10] - 1, tile_map)
                )
            for name, offset, height, labels in objects:
                column, row = round(63 + 5.5 * (offset - 15)), round(126 - 11 * height)
                if 8 < column < 120 and 8 < row < 120:
                    rows = slice(None) if name == "ladder" else slice(row - 8, row + 9)
                    assert LABELS[name] in labels[rows, column - 6 : column + 7], name
                    checked.add("monster" if name in MONSTERS else name)
        assert not create_event_plan(level, frame_indices, select_targets(targets, -9, -1), 128)[:, 4:11].any()
    assert checked == {"monster", "coin", "gem", "ladder"}
