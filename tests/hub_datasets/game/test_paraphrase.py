import numpy as np
from support.game import list_interaction_kinds

from mugen_story import Episode, paraphrase
from mugen_story.hub_datasets.game.events import INTERACTIONS
from mugen_story.hub_datasets.game.rules import MONSTERS


def test_paraphrases_are_deterministic_diverse_and_accurate(clips):
    for clip in clips:
        texts = [paraphrase(clip, seed) for seed in range(4)]
        assert texts[0] == paraphrase(Episode.from_bytes(clip.to_bytes()), 0)
        involved = {monster for event in clip.events for monster in event.monsters}
        required = {monster for event in clip.events if event.kind in INTERACTIONS for monster in event.monsters}
        directions = {event.horizontal for event in clip.events}
        for text in texts:
            words = text.replace(".", "").replace(",", "").split()
            assert words[0] == "Mugen"
            assert required <= set(MONSTERS) & set(words) <= involved
            assert all((kind in text) == (kind in list_interaction_kinds(clip)) for kind in ("coin", "gem"))
            assert all(direction in directions for direction in ("left", "right") if f"the {direction}" in text)
    assert np.mean([len({paraphrase(clip, seed) for seed in range(10)}) for clip in clips]) > 9
