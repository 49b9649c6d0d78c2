from support.game import create_corridor_level, list_interaction_kinds

from mugen_story import Episode

RIGHT, JUMP = 1, 3


def test_last_coin_ends_level():
    episode = Episode.from_actions(create_corridor_level("1.1"), [RIGHT] * 200)
    assert episode.describe() == "Mugen walks to the right and collects a few coins"
    assert len(episode) == episode.events[-1].start + 20


def test_gem_activates_shield_until_next_coin():
    episode = Episode.from_actions(create_corridor_level("2.....1.........1", [(8, 1, 0), (16, 1, 1)]), [RIGHT] * 200)
    assert list_interaction_kinds(episode) == ["gem", "coin", "killed"]
    assert episode.describe().endswith("a coin and a gem to turn shield on then off again, and killed by a barnacle")


def test_lava_kills_mugen():
    assert list_interaction_kinds(Episode.from_actions(create_corridor_level("^..1"), [RIGHT] * 60)) == ["killed"]


def test_jump_starts_on_release_and_ascends_five_cells():
    assert Episode.from_actions(create_corridor_level("1"), [JUMP] * 30).frames["y"].max() == 1
    assert 6 < Episode.from_actions(create_corridor_level("1"), [JUMP] + [0] * 30).frames["y"].max() < 7
