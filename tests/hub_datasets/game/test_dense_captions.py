import pytest
from support.game import create_corridor_level

from mugen_story import Episode

NONE, RIGHT, LEFT, JUMP, DOWN = 0, 1, 2, 3, 6


@pytest.mark.parametrize(
    ("tiles", "monsters", "actions", "expected"),
    [
        ("", [], [NONE] * 3, ["stays in place"]),
        ("", [], [DOWN] * 10, ["crouches"]),
        ("", [], [RIGHT] * 5, ["takes a step to the right"]),
        ("", [], [RIGHT] * 12 + [LEFT] * 18, ["walks back and forth"]),
        (
            "2.1",
            [],
            [RIGHT] * 45,
            ["walks to the right", "collects a gem and gains a shield", "collects a coin and loses its shield"],
        ),
        ("", [(6, 1, 0)], [RIGHT] * 45, ["walks to the right", "is dead", "is killed by a gear"]),
        ("^", [(30, 1, 0)], [RIGHT] * 45, ["walks to the right", "is dead", "is killed"]),
    ],
)
def test_captions_of_scripted_play(tiles, monsters, actions, expected):
    episode = Episode.from_actions(create_corridor_level(tiles, monsters), actions)
    assert [caption.text for caption in episode.dense_captions] == [f"Mugen {text}" for text in expected]


def test_descent_without_takeoff_is_a_fall():
    episode = Episode.from_actions(create_corridor_level(), [JUMP] * 4 + [NONE] * 40)
    assert episode.dense_captions[1].text == "Mugen jumps"
    assert episode[19:].dense_captions[0].text == "Mugen falls down to the ground"


def test_every_event_has_caption_even_if_auto_text_is_empty(clips):
    keywords = {"coin": "a coin", "gem": "a gem", "stomp": "stomps on a", "killed": "killed by a", "climb": "ladder"}
    omitted_count = 0
    for clip in clips:
        for event, caption in zip(clip.events, clip.dense_captions, strict=True):
            assert caption[1:] == (event.start, event.end, event.start / 30, event.end / 30)
            assert caption.text.removeprefix("Mugen ")
            assert keywords.get(event.kind, "") in caption.text
            omitted_count += clip.describe(event.start, event.end) == "Mugen "
    assert omitted_count > 100
