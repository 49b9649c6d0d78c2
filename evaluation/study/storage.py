"""The schema of `study.json`, and access to the files in a study's directory. Fields are serialized by name."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, Literal

from huggingface_hub.dataclasses import strict
from huggingface_hub.errors import StrictDataclassError

from mugen_story.errors import MugenStoryError, check_version
from mugen_story.files import STAGING_DIRECTORY_NAME, PathLike, write_json
from mugen_story.limits import check_file

from .tasks import CAPTION, TASKS

STUDY_FILE_NAME = "study.json"
FORMAT, VERSION = "mugen-story study", 1
StudyProtocol = Literal["mugen", "storybench", "captions"]
_MAX_STUDY_FILE_BYTES = 1 << 30


@strict
@dataclass
class Stimulus:
    """A text or a clip that is displayed to raters.

    Args:
        text: The text. It is used if `file` is empty.
        file: The clip's path, relative to the study's directory.
        seconds: The clip's duration.
    """

    text: str = ""
    file: str = ""
    seconds: float | int = 0

    def validate_seconds(self) -> None:
        """Require a finite duration. `strict` calls this after `__init__`."""
        if not isfinite(self.seconds):
            raise ValueError(f"seconds of {self.file} must be finite, got {self.seconds}")


@strict
@dataclass
class Item:
    """One page of a study: a comparison of two systems, or a clip to caption.

    Args:
        id: The id of the dataset row.
        task: A key of `TASKS`.
        names: The names of the first and the second system. Empty for captioning.
        sides: The outputs of those systems, in the same order.
        sample: The index of the displayed sample among the row's samples.
        given: The input: a prompt, the clip to describe, or a story's context video.
        preface: A story's background, or its preceding sentences.
        sentences: A story's sentences, each with its end time in seconds.
    """

    id: str
    task: str
    names: list[str] = field(default_factory=list)
    sides: list[Stimulus] = field(default_factory=list)
    sample: int | None = None
    given: Stimulus | None = None
    preface: list[str] = field(default_factory=list)
    sentences: list[tuple[str, float | int]] = field(default_factory=list)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Item":
        """Deserialize an item.

        Args:
            fields: An element of `items` in `study.json`.

        Returns:
            The validated item.
        """
        nested_fields: dict[str, Any] = {
            "sides": [Stimulus(**stimulus) for stimulus in fields["sides"]],
            "given": fields["given"] and Stimulus(**fields["given"]),
            "sentences": [tuple(sentence) for sentence in fields["sentences"]],
        }
        return cls(**fields | nested_fields)

    def validate_sides(self) -> None:
        """Require a known task and the number of outputs that it compares. `strict` calls this after `__init__`."""
        if self.task not in TASKS:
            raise ValueError(f"item {self.id} has the unknown task {self.task!r}")
        expected_count = 0 if self.task == CAPTION else 2
        if not len(self.names) == len(self.sides) == expected_count:
            raise ValueError(
                f"item {self.id} must have {expected_count} names and sides, "
                f"got {len(self.names)} and {len(self.sides)}"
            )

    @property
    def files(self) -> list[str]:
        """The relative paths of the item's clips: those of `sides`, then that of `given`."""
        return [stimulus.file for stimulus in (*self.sides, self.given) if stimulus and stimulus.file]


@strict
@dataclass
class Study:
    """A human evaluation study. Its votes are stored separately, by `VoteStore`.

    Args:
        directory: The directory that contains `study.json` and the clips. It is not serialized.
        protocol: "mugen", "storybench" or "captions".
        raters: The number of votes that each item needs.
        seed: The seed of each rater's item order and left-right placement.
        about: Metadata of the source data, such as the dataset's digest and the split.
        items: The items. Votes refer to them by index.
        characters: The names of the characters that have a portrait in `characters/`.
    """

    directory: Path
    protocol: StudyProtocol
    raters: int
    seed: int
    about: dict[str, Any]
    items: list[Item]
    characters: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, path: PathLike) -> "Study":
        """Load a study.

        Args:
            path: The study's directory.

        Returns:
            The validated study.

        Raises:
            MugenStoryError: If `study.json` is missing, invalid, or of a newer format version.
        """
        directory = Path(path).absolute()
        study_file = directory / STUDY_FILE_NAME
        if not study_file.is_file():
            if (directory / STAGING_DIRECTORY_NAME).is_dir():
                raise MugenStoryError(f"{path} is an unfinished build. Run its command again to finish it.")
            raise MugenStoryError(
                f"{path} is not a study: it has no {STUDY_FILE_NAME}. Create one with `mugen-story study build`."
            )
        check_file(study_file, "a study file", _MAX_STUDY_FILE_BYTES)
        try:
            fields = json.loads(study_file.read_bytes())
            if fields.pop("format") != FORMAT:
                raise ValueError(f"format must be {FORMAT!r}")
            check_version(path, fields.pop("version"), VERSION)
            fields["items"] = [Item.from_dict(item) for item in fields["items"]]
            return cls(directory, **fields)
        except MugenStoryError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, StrictDataclassError) as error:
            cause = f"missing key {error}" if isinstance(error, KeyError) else str(error.__cause__ or error)[:200]
            raise MugenStoryError(
                f"The {STUDY_FILE_NAME} in {path} is invalid ({cause}). Restore it, or build the study again."
            ) from None

    def validate_raters(self) -> None:
        """Require at least one rater per item. `strict` calls this after `__init__`."""
        if self.raters < 1:
            raise ValueError(f"raters must be at least 1, got {self.raters}")

    @property
    def digest(self) -> str:
        """The SHA-256 of the item fields that votes refer to. It ties a vote database to this study."""
        item_keys = [[item.id, item.task, item.names, item.sample] for item in self.items]
        return hashlib.sha256(json.dumps(item_keys).encode()).hexdigest()

    def save(self) -> None:
        """Write `study.json` to the study's directory."""
        fields = {name: value for name, value in asdict(self).items() if name != "directory"}
        write_json(self.directory / STUDY_FILE_NAME, {"format": FORMAT, "version": VERSION, **fields})

    def get_portrait_path(self, character: str) -> Path:
        """Locate a character's portrait.

        Args:
            character: An element of `characters`.

        Returns:
            The path of the PNG file.
        """
        return self.directory / "characters" / f"{character}.png"

    def check_files(self) -> None:
        """Check the clips and portraits up front, so that a rater never reaches an item with a missing file.

        Raises:
            MugenStoryError: If a file is missing, or resolves to a path outside the study's directory.
        """
        clip_paths = [self.directory / file for item in self.items for file in item.files]
        for path in [*clip_paths, *map(self.get_portrait_path, self.characters)]:
            if not (path.is_file() and path.resolve().is_relative_to(self.directory.resolve())):
                raise MugenStoryError(
                    f"{path} is missing from the study's directory. Restore it, or build the study again."
                )
