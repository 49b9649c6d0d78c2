"""Tests of prompt parsing and fulfillment."""

import numpy as np
import pytest

import mugen_story as ms
from mugen_story.evaluation.judges.prompts import EventSpec, is_fulfilled, parse_prompt
from mugen_story.evaluation.judges.timed_events import (
    TimedEvent,
    crop_events,
    describe_events,
    extract_timed_events,
)
from mugen_story.hub_datasets.game.story_segmentation import segment_story


@pytest.mark.parametrize(
    ("text", "specs"),
    [
        ("MUGEN runs from right to left!", [("walk", "left")]),
        (
            "Mugen hops up to the right over a bee and a frog",
            [("jump", "right", "up"), *(("over", None, None, monster) for monster in ("bee", "frog"))],
        ),
        (
            "Mugen falls, picks up a gem, then goes down a ladder",
            [("jump", None, "down"), ("gem",), ("climb", None, "down")],
        ),
        ("Mugen killed a snail", [("stomp", None, None, "snail")]),
        ("Mugen killed by a snail", [("killed", None, None, "snail")]),
        ("Mugen runs into a gear and dies", [("killed", None, None, "gear")]),
        ("A quiet afternoon", []),
        ("A snail kills Mugen", [("killed", None, None, "snail")]),
        ("A snail is killed by Mugen", [("stomp", None, None, "snail")]),
        ("A frog jumps left while Mugen walks right", [("walk", "right")]),
    ],
)
def test_parse_prompt_extracts_event_specs(text, specs):
    assert parse_prompt(text) == [EventSpec(*fields) for fields in specs]


def test_fulfillment_requires_order_direction_and_monster():
    events = [
        TimedEvent("walk", 0, 1, "left"),
        TimedEvent("jump", 1, 2, "right", "up"),
        TimedEvent("stomp", 1.8, 1.8, monster="worm"),
    ]
    results = {
        "walks left, then jumps and kills a worm": True,
        "kills a monster": True,
        "jumps, then walks left": False,
        "kills a worm, then walks": False,
        "walks right": False,
        "jumps down": False,
        "kills a snail": False,
        "is killed by a worm": False,
    }
    assert {text: is_fulfilled(parse_prompt(text), events) for text in results} == results


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mugen never walks", False),
        ("Mugen doesn’t jump", False),
        ("Mugen cannot climb", True),
        ("Mugen does not walk right", True),
        ("Mugen never walks right or left", False),
        ("Mugen walks left, not right", True),
        ("Mugen walks not left but right", False),
        ("Mugen neither climbs nor jumps", False),
        ("Mugen does not climb but jumps", True),
        ("Mugen does not jump over a snail", True),
        ("Mugen does not jump or collect a gem", False),
        ("Mugen jumps without collecting a coin", False),
        ("Mugen jumps without dying", True),
        ("Mugen not only walks but jumps", True),
        ("Mugen with no hesitation walks left", True),
        ("Mugen jumps and misses the coin", False),
        ("Mugen collects a coin but no gems", True),
        ("The coin is not collected", False),
        ("Mugen kills no worm", False),
        ("Mugen fails to kill a snail", True),
        ("A snail does not kill Mugen", True),
    ],
)
def test_negated_event_is_fulfilled_only_if_absent(text, expected):
    events = [
        TimedEvent("walk", 0, 1, "left"),
        TimedEvent("jump", 1, 2, "right", "up"),
        TimedEvent("coin", 1.5, 1.5),
        TimedEvent("stomp", 1.8, 1.8, monster="worm"),
    ]
    specs = parse_prompt(text)
    assert specs and is_fulfilled(specs, events) == expected


def test_caption_and_its_negation_are_never_both_true(clips):
    for events in map(extract_timed_events, clips):
        for phrase in ("walks", "climbs", "jumps left", "collects a coin"):
            specs, negated_specs = parse_prompt(f"Mugen {phrase}"), parse_prompt(f"Mugen never {phrase}")
            assert is_fulfilled(specs, events) != is_fulfilled(negated_specs, events)


def test_fulfillment_requires_dominant_direction():
    events = [TimedEvent("walk", 0, 0.4, "left"), TimedEvent("walk", 0.4, 3, "right")]
    results = [
        is_fulfilled(parse_prompt(text), events) for text in ("runs left", "runs right", "runs left, and runs right")
    ]
    assert results == [False, True, True]


def test_ground_truth_events_fulfill_only_matching_texts(clips, level_episodes):
    references = [extract_timed_events(clip) for clip in clips]
    for texts in (
        [clip.describe() for clip in clips],
        [ms.paraphrase(clip) for clip in clips],
        map(describe_events, references),
    ):
        specs = list(map(parse_prompt, texts))
        assert np.mean(list(map(is_fulfilled, specs, references))) > 0.9
        assert np.mean(list(map(is_fulfilled, specs, references[7:] + references[:7]))) < 0.2
    sentences = [
        (sentence, extract_timed_events(level)) for level in level_episodes[:14] for sentence in segment_story(level, 3)
    ]
    assert (
        np.mean(
            [
                is_fulfilled(
                    parse_prompt(sentence.text), crop_events(reference, sentence.start / 30, sentence.end / 30)
                )
                for sentence, reference in sentences
            ]
        )
        > 0.98
    )
