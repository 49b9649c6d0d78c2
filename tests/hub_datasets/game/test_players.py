from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from support.game import list_interaction_kinds

from mugen_story import PLAYERS, Episode, Level
from mugen_story.hub_datasets.game.events import INTERACTIONS
from mugen_story.hub_datasets.game.state import POSES, get_poses
from mugen_story.hub_datasets.mugen.visibility import ENTITIES, find_visible_entities


@pytest.fixture(scope="module")
def episodes_by_player():
    """Each player's episodes on the same 40 levels, by player name."""
    levels = [Level.from_seed(seed) for seed in range(40)]
    return {
        name: [Episode.from_actions(level, player.play(level)) for level in levels] for name, player in PLAYERS.items()
    }


def test_players_cover_every_pose_entity_and_interaction(episodes_by_player):
    episodes = [episode for player_episodes in episodes_by_player.values() for episode in player_episodes]
    assert len(episodes_by_player) == 14
    assert {pose for episode in episodes for pose in get_poses(episode.frames)} == set(range(len(POSES)))
    assert {name for episode in episodes for name in find_visible_entities(episode)} == set(ENTITIES)
    assert {kind for episode in episodes for kind in list_interaction_kinds(episode)} == set(INTERACTIONS)


def test_any_two_players_differ_by_50_percent_in_some_statistic(episodes_by_player):
    def compute_statistics(episodes):
        frames = np.concatenate([episode.frames for episode in episodes])
        counts = Counter(kind for episode in episodes for kind in list_interaction_kinds(episode))
        seconds = np.bincount(get_poses(frames), minlength=len(POSES)) / 30
        return np.r_[seconds, [counts[kind] for kind in INTERACTIONS], frames["bumped_head"].sum(), len(frames)] + 5

    statistics = {name: compute_statistics(episodes) for name, episodes in episodes_by_player.items()}
    for first, second in combinations(statistics, 2):
        assert np.abs(np.log(statistics[first] / statistics[second])).max() > np.log(1.5), (first, second)


def test_players_achieve_their_objectives(episodes_by_player):
    def count_interactions(name, kind):
        return sum(list_interaction_kinds(episode).count(kind) for episode in episodes_by_player[name])

    coins = sum(int((episode.maze == ord("1")).sum()) for episode in episodes_by_player["collector"])
    assert count_interactions("collector", "coin") > 0.7 * coins
    assert count_interactions("hunter", "stomp") > 20 > 2 > count_interactions("pacifist", "stomp")
    assert count_interactions("daredevil", "killed") > 30 > 4 > count_interactions("collector", "killed")
