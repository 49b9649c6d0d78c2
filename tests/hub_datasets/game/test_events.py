import random
from collections import Counter
from itertools import pairwise

from support.game import list_interaction_kinds

from mugen_story.hub_datasets.game.events import MOVEMENTS


def test_movements_cover_any_range_and_interactions_match_state(level_episodes):
    rng = random.Random(0)
    for episode in level_episodes:
        start = rng.randrange(len(episode))
        end = rng.randrange(start, len(episode)) + 1
        movements = [event for event in episode.events_between(start, end) if event.kind in MOVEMENTS]
        assert (movements[0].start, movements[-1].end) == (start, end)
        assert all(before.end == after.start for before, after in pairwise(movements))
        counts = Counter(list_interaction_kinds(episode))
        assert counts["coin"] + counts["gem"] == len(episode.eaten)
        assert counts["stomp"] == episode.monsters["is_dead"][-1].sum()
        assert counts["killed"] == episode.frames["is_killed"][-1]
