from types import SimpleNamespace

import pytest

from mugen_story import MugenStoryError
from mugen_story.hub_datasets.mugen.play import ShardPlan, play_samples, resolve_players
from mugen_story.hub_datasets.stories.engine import play_stories


def test_finite_level_indices_end_without_error():
    players = resolve_players(None)
    assert len(list(play_samples(0, "train", range(3), players, whole_levels=True))) == 3
    assert len(list(play_stories(0, "train", range(3), players))) == 3


def test_players_that_produce_no_clip_are_named():
    idle_player = SimpleNamespace(name="idle", play=lambda level: [0])
    with pytest.raises(MugenStoryError, match="idle produced no clip in 501 consecutive levels"):
        list(play_samples(0, "train", range(1000), [idle_player], whole_levels=False))


def test_shard_with_too_few_rows_raises():
    shard = ShardPlan("test", 0, range(4), row_count=3)
    assert list(shard.take_rows("abcd")) == ["a", "b", "c"]
    with pytest.raises(MugenStoryError, match="4 levels of test shard 0 gave only 2 of its 3 rows"):
        list(shard.take_rows("ab"))
