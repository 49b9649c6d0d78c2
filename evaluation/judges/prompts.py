"""Keyword-based parsing of prompts into expected events, and matching of those against detected events."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from mugen_story.hub_datasets.game.rules import MONSTERS

from .timed_events import TimedEvent

_MONSTER_PATTERN = "|".join((*MONSTERS, "monster"))
_MONSTER_LIST_PATTERN = (
    rf"(?:an? |the |any |no )?(?:{_MONSTER_PATTERN})s?(?: (?:and|or|nor) (?:an? |the )(?:{_MONSTER_PATTERN}))*"
)
_MONSTER_SUBJECT_PATTERN = rf"(?:an?|the|no) (?:{_MONSTER_PATTERN})"
_AUXILIARY_PATTERN = r"(?: (?:is|was|gets?|got|does|did|has|had|been|never|not|then))*"
_LADDER_PATTERN = "(?: on| on to)? (?:an? |the )?ladder"
# Of the patterns that match at one position, the first takes precedence. "skip" consumes misleading direction words.
_PHRASES = {
    "killed": rf"(?:killed|hit) by {_MONSTER_LIST_PATTERN}(?: and dies)?|runs into {_MONSTER_LIST_PATTERN} and dies|"
    rf"(?:dies?|died|dying)(?: after touching {_MONSTER_LIST_PATTERN})?|"
    rf"{_MONSTER_SUBJECT_PATTERN}{_AUXILIARY_PATTERN} (?:kill(?:s|ed|ing)?|hits?) (?:mugen|him|her)",
    "die": "is dead|has been killed|lies dead",
    "stomp": rf"(?:kill(?:s|ed|ing)?|stomp(?:s|ed|ing)?|squash(?:es)?|flattens?|crush(?:es)?|lands?)(?: on)? "
    rf"{_MONSTER_LIST_PATTERN}|{_MONSTER_SUBJECT_PATTERN}{_AUXILIARY_PATTERN} (?:killed|stomped) by mugen",
    "over": rf"(?:over|across) {_MONSTER_LIST_PATTERN}",
    "coin": rf"coins?(?:{_AUXILIARY_PATTERN} (?:collected|picked up))?",
    "gem": rf"gems?(?:{_AUXILIARY_PATTERN} (?:collected|picked up))?",
    "hang": f"(?:hangs?|holds?){_LADDER_PATTERN}",
    "climb": f"climb(?:s|ed|ing)?|scales?|descends?|(?:go(?:es)?|moves?)(?=(?: up| down)?{_LADDER_PATTERN})",
    "stand": "stays?|stands?|standing|waits?|shuffles|barely moves|lingers|walks a bit",
    "jump": "jump(?:s|ed|ing)?|hop(?:s|ped|ping)?|leap(?:s|t|ed|ing)?|drop(?:s|ped|ping)?|falls?|falling|fell",
    "walk": "walk(?:s|ed|ing)?|run(?:s|ning)?|ran|moves?|moving|heads?|go(?:es)?|hurries|strolls?",
    "skip": "from (?:the )?(?:left|right)|(?:pick(?:s|ing)?|powers) up|not only",
    "horizontal": "left|right",
    "vertical": "up|down",
    "negation": r"not|never|neither|nor|no longer|fail(?:s|ed)? to|unable to|instead of|rather than|"
    r"(?:no|without|miss(?:es|ed)?|avoid(?:s|ed)?)(?= (?:\w+ing|(?:an? |the |any )?(?:coin|gem)))",
    "separator": "or",
    "boundary": "and|but|then|while|before|after|until|as",
    "player": "mugen|he|she",
    "monster": rf"{_MONSTER_SUBJECT_PATTERN}(?= (?!and\b|or\b|then\b)\w)",
}
_SCANNER = re.compile(
    r"\b(?:"
    + "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PHRASES.items())
    + r")\b|(?P<punctuation>[,.;!?])"
)
_EMBEDDED_NEGATION = re.compile(r"\b(?:no|not|never)\b")
_NEGATED_CONTRACTION = re.compile(r"n['’]t\b|(?<=\bcan)not\b")
_MOVEMENTS = ("hang", "climb", "stand", "jump", "walk", "die")
# Keyed by the first four letters of the verb.
_IMPLIED_VERTICAL = {"drop": "down", "fall": "down", "fell": "down", "desc": "down", "scal": "up"}
# A walk without a direction also matches standing, and a climb without one also matches hanging.
_STATIONARY_VARIANT = {"walk": "stand", "climb": "hang"}
_OPPOSITE: dict[str | None, str] = {"left": "right", "right": "left", "up": "down", "down": "up"}
_TIME_TOLERANCE = 0.25  # seconds by which a point event may fall outside its movement


class EventSpec(NamedTuple):
    """An event that a prompt requests. A field that is None matches any value.

    Args:
        kind: A `TimedEvent.kind`.
        horizontal: "left" or "right".
        vertical: "up" or "down".
        monster: A name in `MONSTERS`.
        is_negated: Whether the prompt states that the event does not occur.
    """

    kind: str
    horizontal: str | None = None
    vertical: str | None = None
    monster: str | None = None
    is_negated: bool = False

    def matches(self, event: TimedEvent) -> bool:
        """Compare with a detected event, ignoring time and `is_negated`.

        Args:
            event: The detected event.

        Returns:
            Whether `event` satisfies this specification.
        """
        is_undirected = not (self.horizontal or self.vertical)
        if event.kind != self.kind and not (is_undirected and event.kind == _STATIONARY_VARIANT.get(self.kind)):
            return False
        return all(expected in (None, actual) for expected, actual in zip(self[1:], event.label[1:]))


def parse_prompt(text: str) -> list[EventSpec]:
    """Extract the events that a prompt requests.

    It matches the engine's phrases and their simplest variants by regular expression. A negation applies up to the end
    of its clause, and the movements of a clause whose subject is a monster are skipped.

    Args:
        text: The prompt.

    Returns:
        The events in text order. Empty if no phrase matches.
    """
    specs: list[EventSpec] = []
    movement_index, previous_kind = None, None
    for kind, phrase, is_negated in _scan_phrases(text):
        if kind in _MOVEMENTS:
            movement_index = len(specs)
            kind = "walk" if phrase == "walks a bit" else kind
            specs.append(EventSpec(kind, vertical=_IMPLIED_VERTICAL.get(phrase[:4]), is_negated=is_negated))
        elif kind in ("horizontal", "vertical"):
            directed_kinds = ("jump", "walk" if kind == "horizontal" else "climb")
            if movement_index is not None and (movement := specs[movement_index]).kind in directed_kinds:
                direction: dict[str, Any] = {kind: phrase}
                # A second spec for "walks right, not left", "walks not left but right" and "never walks left or right".
                if is_negated != movement.is_negated or (is_negated and getattr(movement, kind)):
                    specs.append(EventSpec(movement.kind, is_negated=is_negated, **direction))
                else:
                    specs[movement_index] = movement._replace(**direction)
        elif kind != "separator":
            # "does not jump over a snail" denies the point event, and not every jump.
            if (
                is_negated
                and previous_kind != "separator"
                and movement_index == len(specs) - 1
                and specs[-1].is_negated
            ):
                specs.pop()
                movement_index = None
            names = re.findall(_MONSTER_PATTERN, phrase) or [""]
            specs += [
                EventSpec(kind, monster=name if name in MONSTERS else None, is_negated=is_negated) for name in names
            ]
        previous_kind = kind
    return specs


def _scan_phrases(text: str) -> Iterator[tuple[str, str, bool]]:
    """Yield the kind and text of each event, direction and separator between events, and whether it is negated."""
    text = " ".join(_NEGATED_CONTRACTION.sub(" not", text.lower()).split())
    is_negated = is_monster_subject = False
    clause_start = 0
    for match in _SCANNER.finditer(text):
        kind, phrase = str(match.lastgroup), match[0]
        if kind in ("boundary", "punctuation"):
            is_negated, clause_start = False, match.end()
            is_monster_subject &= phrase not in (".", ";", "!", "?")
            yield "separator", phrase, False
        elif kind == "negation":
            is_negated = True
            yield "separator", phrase, False
        elif kind in ("player", "monster"):
            if not text[clause_start : match.start()].strip():
                is_monster_subject = kind == "monster"
        elif kind != "skip" and (not is_monster_subject or "mugen" in phrase):
            yield kind, phrase, is_negated or bool(_EMBEDDED_NEGATION.search(phrase))


def is_fulfilled(specs: Sequence[EventSpec], events: Sequence[TimedEvent]) -> bool:
    """Check that all requested events occur, in order, and that no negated event occurs.

    The point events of one movement may occur in any order, as in the auto-text, and at any time after the previous
    movement.

    Args:
        specs: The output of `parse_prompt`.
        events: Detected or ground-truth events, in time order.

    Returns:
        Whether every spec is satisfied.
    """
    negated_specs, specs = [spec for spec in specs if spec.is_negated], [spec for spec in specs if not spec.is_negated]
    # "walks" also matches standing, so its negation excludes standing too, unless the prompt requests that.
    requested_kinds = {spec.kind for spec in specs}
    for spec, event in product(negated_specs, events):
        if spec.matches(event) and (event.kind == spec.kind or event.kind not in requested_kinds):
            return False
    movements = [event for event in events if event.is_movement]
    if any(_is_mostly_reversed(spec, specs, movements) for spec in specs):
        return False
    movement_index = 0
    window_start = movement_end = last_point_time = 0.0
    for spec in specs:
        if spec.kind in _MOVEMENTS:
            candidates = (
                index
                for index, event in enumerate(movements)
                if index >= movement_index and event.end >= last_point_time - _TIME_TOLERANCE and spec.matches(event)
            )
            if (movement_index := next(candidates, -1)) < 0:
                return False
            window_start = min(movement_end, movements[movement_index].start)
            movement_end = movements[movement_index].end
        else:
            min_start = window_start - _TIME_TOLERANCE
            point_event = next((event for event in events if event.start >= min_start and spec.matches(event)), None)
            if point_event is None:
                return False
            last_point_time = max(last_point_time, point_event.start)
    return True


def _is_mostly_reversed(spec: EventSpec, specs: Sequence[EventSpec], movements: Sequence[TimedEvent]) -> bool:
    """Return whether a walk or climb spends more time in the direction opposite to `spec`.

    For example, one step to the left within a long walk to the right does not fulfill "walks to the left".
    """
    opposite = spec._replace(horizontal=_OPPOSITE.get(spec.horizontal), vertical=_OPPOSITE.get(spec.vertical))
    undirected = EventSpec(spec.kind)
    if spec.kind not in ("walk", "climb") or opposite in specs or undirected in specs:
        return False
    duration, opposite_duration = (
        sum(event.end - event.start for event in movements if candidate.matches(event))
        for candidate in (spec, opposite)
    )
    return opposite_duration > duration
