"""SQLite storage of a study's votes. Each vote is synced to disk before it is acknowledged."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from threading import Lock
from typing import NamedTuple

from mugen_story.errors import MugenStoryError, check_version

from .storage import Study
from .text_input import normalize_rater_name

DATABASE_FILE_NAME = "votes.sqlite"
VERSION = 1
FIRST, SECOND, TIE = "first", "second", "tie"
# `tickets.dealt` is the time of the assignment, and `plays.place` is the clip's position on the page.
_SCHEMA = (
    "CREATE TABLE study (digest TEXT NOT NULL)",
    "CREATE TABLE tickets (token TEXT PRIMARY KEY, rater TEXT NOT NULL, item INTEGER NOT NULL,"
    " swapped INTEGER NOT NULL, dealt REAL NOT NULL, answered REAL, UNIQUE (rater, item))",
    "CREATE TABLE plays (token TEXT NOT NULL REFERENCES tickets, place TEXT NOT NULL, PRIMARY KEY (token, place))",
    "CREATE TABLE answers (token TEXT NOT NULL REFERENCES tickets, question TEXT NOT NULL, answer TEXT NOT NULL,"
    " PRIMARY KEY (token, question))",
)


class StorageError(MugenStoryError):
    """A failure of the vote database. Its message contains a server path, so it must not be sent to raters."""


class Vote(NamedTuple):
    """One rater's answers to one item.

    Args:
        rater: The rater's normalized name.
        item: The item's index in `Study.items`.
        swapped: Whether the first system was displayed on the right.
        assigned_at: The Unix time of the assignment.
        answered_at: The Unix time of the submission.
        answers: `FIRST`, `SECOND`, `TIE` or a caption, by question name.
    """

    rater: str
    item: int
    swapped: bool
    assigned_at: float
    answered_at: float
    answers: dict[str, str]

    @property
    def response_seconds(self) -> float:
        """The time from assignment to submission."""
        return self.answered_at - self.assigned_at


class VoteStore:
    """The vote database of a study. It is created if it does not exist.

    Args:
        study: The study. An existing database must match its digest.
    """

    def __init__(self, study: Study) -> None:
        self.path = study.directory / DATABASE_FILE_NAME
        self._lock = Lock()
        with self.open_transaction("DEFERRED") as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            check_version(self.path, version, VERSION)
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in (*_SCHEMA, f"PRAGMA user_version = {VERSION}"):
                    connection.execute(statement)
                connection.execute("INSERT INTO study VALUES (?)", (study.digest,))
            if connection.execute("SELECT digest FROM study").fetchone()["digest"] != study.digest:
                raise MugenStoryError(f"{self.path} contains the votes of another study. Move it back to that study.")

    @contextmanager
    def open_transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """Run a transaction that commits on exit and rolls back on an exception.

        Threads are serialized by a lock, because SQLite's busy handler polls and can starve a thread.

        Args:
            mode: "IMMEDIATE", or "DEFERRED", which takes no write lock before the first write and therefore works on
                a read-only copy of a study.

        Yields:
            A connection whose rows are `sqlite3.Row` objects.

        Raises:
            StorageError: If SQLite fails.
        """
        try:
            with (
                self._lock,
                closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection,
                connection,
            ):
                connection.row_factory = sqlite3.Row
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute(f"BEGIN {mode}")
                yield connection
        except sqlite3.Error as error:
            raise StorageError(
                f"{self.path} cannot be used ({error}). Check the disk and the permissions, or restore a backup."
            ) from None

    def read(self) -> list[Vote]:
        """Read all votes.

        Returns:
            The votes in submission order.
        """
        with self.open_transaction("DEFERRED") as connection:
            query = "SELECT * FROM tickets JOIN answers USING (token) ORDER BY answers.rowid"
            rows = connection.execute(query).fetchall()
        votes = []
        for _, group in groupby(rows, lambda row: row["token"]):
            answer_rows = list(group)
            ticket = answer_rows[0]
            votes.append(
                Vote(
                    rater=ticket["rater"],
                    item=ticket["item"],
                    swapped=bool(ticket["swapped"]),
                    assigned_at=ticket["dealt"],
                    answered_at=ticket["answered"],
                    answers={row["question"]: row["answer"] for row in answer_rows},
                )
            )
        return votes


def validate_rater_names(names: Collection[str], votes: Collection[Vote]) -> set[str]:
    """Check that each name belongs to a rater, so that a misspelled exclusion is not silently ignored.

    Args:
        names: Rater names as entered.
        votes: All votes of the study.

    Returns:
        The normalized names.

    Raises:
        MugenStoryError: If a name has no vote.
    """
    requested_names = set(map(normalize_rater_name, names))
    existing_names = {vote.rater for vote in votes}
    if unknown_names := requested_names - existing_names:
        choices = ", ".join(sorted(existing_names)) or "none"
        raise MugenStoryError(f"Unknown rater {min(unknown_names)!r}. Choose from: {choices}.")
    return requested_names


def read_votes(study: Study, excluded_raters: Collection[str] = ()) -> tuple[list[Vote], list[Vote]]:
    """Read a study's votes, and partition them by rater.

    Args:
        study: The study.
        excluded_raters: Raters whose votes do not count.

    Returns:
        The included and the excluded votes, both in submission order.

    Raises:
        MugenStoryError: If no vote is included.
    """
    votes = VoteStore(study).read() if (study.directory / DATABASE_FILE_NAME).exists() else []
    excluded_names = validate_rater_names(excluded_raters, votes)
    included_votes = [vote for vote in votes if vote.rater not in excluded_names]
    if not included_votes:
        raise MugenStoryError(
            f"{study.directory} has no answers from any included rater. Collect some with `study serve`."
        )
    return included_votes, [vote for vote in votes if vote.rater in excluded_names]
