"""Assignment of items to raters, and validation of their answers.

An assignment is a row of the `tickets` table, identified by a random token. A clip is addressed by that token and its
position on the page ("left", "right", or "given" for the input), so no response reveals which system produced it.
"""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.mugen.captions import LENGTH_RULES, PAPER_RULES, CaptionRule, get_rejection_reason

from .storage import Stimulus, Study
from .tasks import CAPTION, CHARACTER_NAME_INSTRUCTION, TASKS
from .text_input import normalize_rater_name, sanitize_text
from .votes import FIRST, SECOND, TIE, VoteStore, validate_rater_names

MAX_CAPTION_LENGTH = 1000
# Items are shuffled only within blocks of this size, so a study that stops early still has fully rated items.
_BLOCK_SIZE = 20
_MIN_PLAYBACK_FRACTION = 0.9


def check_caption(text: str, rules: Sequence[CaptionRule] = PAPER_RULES) -> list[dict[str, Any]]:
    """Evaluate each caption rule, for the checklist that the page shows while a rater types.

    Args:
        text: The caption as entered.
        rules: The rules to evaluate.

    Returns:
        One dict per rule, with its `description` and whether it is `met`.
    """
    return [{"description": rule.requirement, "met": rule.is_met(sanitize_text(text))} for rule in rules]


class AssignmentService:
    """Assigns a study's items to raters and stores their answers. Its methods are thread-safe.

    Its errors are shown to raters, except for `StorageError`.

    Args:
        study: The study to serve. All its files must exist.
        excluded_raters: Raters whose votes do not count, so that their items are assigned again.
        clock: Returns the current Unix time in seconds.
    """

    def __init__(
        self, study: Study, excluded_raters: Collection[str] = (), clock: Callable[[], float] = time.time
    ) -> None:
        study.check_files()
        self.study = study
        self.store = VoteStore(study)
        self.clock = clock
        self.excluded_raters = validate_rater_names(excluded_raters, self.store.read())
        # Imported videos (art "none") do not show Mugen, so their captions need not name him.
        self.caption_rules = LENGTH_RULES if study.about.get("art") == "none" else PAPER_RULES

    def assign_item(self, rater_name: str) -> dict[str, Any]:
        """Return the rater's unanswered assignment, or create a new one.

        Args:
            rater_name: The name as entered.

        Returns:
            The rater's `completed_count` and `remaining_count`, and the `item` to display, which is None if no item
            remains.
        """
        rater = normalize_rater_name(rater_name)
        with self.store.open_transaction() as connection:
            tickets = connection.execute("SELECT * FROM tickets WHERE rater = ?", (rater,)).fetchall()
            candidates = self._find_candidate_items(connection, {ticket["item"] for ticket in tickets})
            open_ticket = next((ticket for ticket in tickets if ticket["answered"] is None), None)
            remaining_count = len(candidates) + (open_ticket is not None)
            if open_ticket is None and candidates:
                open_ticket = self._create_ticket(connection, rater, self._select_item(rater, candidates))
            return {
                "completed_count": sum(ticket["answered"] is not None for ticket in tickets),
                "remaining_count": remaining_count,
                "item": open_ticket and self._serialize_assignment(connection, open_ticket),
            }

    def get_clip_path(self, token: str, position: str) -> Path:
        """Look up the file of a clip.

        Args:
            token: The assignment's token.
            position: "left", "right" or "given".

        Returns:
            The path of the MP4 file.
        """
        with self.store.open_transaction() as connection:
            return self.study.directory / self._get_clip(_get_ticket(connection, token), position).file

    def record_playback(self, token: str, position: str) -> None:
        """Record that a clip was played to its end.

        Args:
            token: The assignment's token.
            position: "left", "right" or "given".

        Raises:
            MugenStoryError: If less than 90% of the clip's duration has elapsed since the assignment.
        """
        with self.store.open_transaction() as connection:
            ticket = _get_ticket(connection, token)
            elapsed_seconds = self.clock() - ticket["dealt"]
            if elapsed_seconds < _MIN_PLAYBACK_FRACTION * self._get_clip(ticket, position).seconds:
                raise MugenStoryError("Playback was shorter than the clip's duration. Play it again, to its end.")
            connection.execute("INSERT OR IGNORE INTO plays VALUES (?, ?)", (token, position))

    def submit_answers(self, token: str, answers: Mapping[str, str]) -> None:
        """Store the answers to an assignment. The call is idempotent, so a client can retry after a lost response.

        Args:
            token: The assignment's token.
            answers: "left", "right", "tie" or a caption, by question name.

        Raises:
            MugenStoryError: If an answer is missing or invalid, a required clip has not been played, or the assignment
                already has different answers.
        """
        with self.store.open_transaction() as connection:
            ticket = _get_ticket(connection, token)
            parsed_answers = self._parse_answers(ticket, answers)
            if ticket["answered"] is not None:
                stored_rows = connection.execute("SELECT question, answer FROM answers WHERE token = ?", (token,))
                if parsed_answers != dict(stored_rows.fetchall()):
                    raise MugenStoryError("You have already answered this item. Reload the page for the next one.")
                return
            if self._list_unplayed_positions(connection, ticket):
                raise MugenStoryError("A clip has not been played. Play each one to its end, then answer.")
            rows = [(token, question, answer) for question, answer in parsed_answers.items()]
            connection.executemany("INSERT INTO answers VALUES (?, ?, ?)", rows)
            connection.execute("UPDATE tickets SET answered = ? WHERE token = ?", (self.clock(), token))

    def _compute_hash(self, purpose: str, rater: str, item_index: int) -> int:
        """Return a pseudorandom 64-bit integer that depends only on the arguments and the study's seed."""
        key = json.dumps([self.study.seed, purpose, rater, item_index])
        return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8])

    def _find_candidate_items(self, connection: sqlite3.Connection, excluded_items: set[int]) -> dict[int, bool]:
        """Map the index of each item that needs more votes to whether it is already assigned to enough raters."""
        rows = connection.execute(
            "SELECT item, COUNT(answered), COUNT(*) FROM tickets"
            " WHERE rater NOT IN (SELECT value FROM json_each(?)) GROUP BY item",
            (json.dumps(list(self.excluded_raters)),),
        )
        counts = dict.fromkeys(range(len(self.study.items)), (0, 0))
        counts |= {index: (vote_count, ticket_count) for index, vote_count, ticket_count in rows}
        return {
            index: ticket_count >= self.study.raters
            for index, (vote_count, ticket_count) in counts.items()
            if vote_count < self.study.raters and index not in excluded_items
        }

    def _select_item(self, rater: str, candidates: Mapping[int, bool]) -> int:
        # Fully assigned items have the lowest priority, so that few items receive surplus votes.
        priorities = {index: (is_assigned, index // _BLOCK_SIZE) for index, is_assigned in candidates.items()}
        top_priority = min(priorities.values())
        block = [index for index, priority in priorities.items() if priority == top_priority]
        return min(block, key=lambda index: self._compute_hash("order", rater, index))

    def _create_ticket(self, connection: sqlite3.Connection, rater: str, item_index: int) -> sqlite3.Row:
        token = secrets.token_hex(16)
        swapped = self._compute_hash("side", rater, item_index) % 2
        connection.execute(
            "INSERT INTO tickets VALUES (?, ?, ?, ?, ?, NULL)", (token, rater, item_index, swapped, self.clock())
        )
        return _get_ticket(connection, token)

    def _get_stimuli_by_position(self, ticket: sqlite3.Row) -> dict[str, Stimulus]:
        item = self.study.items[ticket["item"]]
        inputs = {"given": item.given} if item.given else {}
        outputs = item.sides[::-1] if ticket["swapped"] else item.sides
        return inputs | dict(zip(("left", "right"), outputs))

    def _get_clip(self, ticket: sqlite3.Row, position: str) -> Stimulus:
        stimulus = self._get_stimuli_by_position(ticket).get(position)
        if stimulus is None or not stimulus.file:
            raise MugenStoryError("This item has no such clip. Reload the page.")
        return stimulus

    def _list_unplayed_positions(self, connection: sqlite3.Connection, ticket: sqlite3.Row) -> list[str]:
        """Only the two compared clips are required. If the item compares no clips, its input clip is required."""
        positions = [position for position, stimulus in self._get_stimuli_by_position(ticket).items() if stimulus.file]
        rows = connection.execute("SELECT place FROM plays WHERE token = ?", (ticket["token"],))
        played_positions = {row["place"] for row in rows}
        return [position for position in positions[-2:] if position not in played_positions]

    def _serialize_assignment(self, connection: sqlite3.Connection, ticket: sqlite3.Row) -> dict[str, Any]:
        item = self.study.items[ticket["item"]]
        task = TASKS[item.task]
        return {
            "token": ticket["token"],
            "instruction": task.instruction + (CHARACTER_NAME_INSTRUCTION if self.study.characters else ""),
            "questions": task.questions,
            "allows_ties": task.allows_ties,
            "has_audio": task.has_audio,
            "stimuli": {
                position: {"clip": f"clips/{ticket['token']}/{position}"} if stimulus.file else {"text": stimulus.text}
                for position, stimulus in self._get_stimuli_by_position(ticket).items()
            },
            "unplayed": self._list_unplayed_positions(connection, ticket),
            "preface": item.preface,
            "sentences": item.sentences,
            "characters": self.study.characters,
        }

    def _parse_answers(self, ticket: sqlite3.Row, answers: Mapping[str, str]) -> dict[str, str]:
        """Validate `answers` and return their stored form: `FIRST`, `SECOND`, `TIE` or a sanitized caption."""
        task = TASKS[self.study.items[ticket["item"]].task]
        if CAPTION in task.questions:
            return {CAPTION: self._parse_caption(answers.get(CAPTION, ""))}
        outcomes = {"left": SECOND, "right": FIRST} if ticket["swapped"] else {"left": FIRST, "right": SECOND}
        if task.allows_ties:
            outcomes[TIE] = TIE
        if any(answers.get(question) not in outcomes for question in task.questions):
            raise MugenStoryError("A question has no answer. Answer each one, and send them again.")
        return {question: outcomes[answers[question]] for question in task.questions}

    def _parse_caption(self, text: str) -> str:
        caption = sanitize_text(text)
        if len(caption) > MAX_CAPTION_LENGTH:
            raise MugenStoryError(
                f"The caption has {len(caption):,} characters. Shorten it to at most {MAX_CAPTION_LENGTH:,} characters."
            )
        if rejection_reason := get_rejection_reason(caption, self.caption_rules):
            raise MugenStoryError(f"The caption is invalid: {rejection_reason}. Change it, and send it again.")
        return caption


def _get_ticket(connection: sqlite3.Connection, token: str) -> sqlite3.Row:
    ticket = connection.execute("SELECT * FROM tickets WHERE token = ?", (sanitize_text(token),)).fetchone()
    if ticket is None:
        raise MugenStoryError("This item is not part of the study. Reload the page.")
    return ticket
