"""Building the records of each task from annotation files in any supported format, without decoding videos."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from mugen_story.errors import MugenStoryError
from mugen_story.licenses import MIXED_SOURCE

from .annotations import (
    DEFAULT_SOURCE_FPS,
    RAW_FORMAT,
    TASK_FORMAT,
    align_story_spans,
    detect_format,
    read_raw_labels,
    read_stories,
    read_task_file,
)
from .custom_stories import read_custom_stories
from .records import FPS, TASKS, Record, Story, build_records, get_rejection_reason
from .sources import AnnotationFile, find_annotation_files, normalize_split_name
from .videos import VideoIndex

DatasetSplit = tuple[str, str]  # a dataset and a split
# StoryBench's contexts start at frame 0. In a long video, their total size would be quadratic in its duration.
_MAX_CUSTOM_CONTEXT_FRAMES = 10 * FPS


class RecordBuilder:
    """Reads annotation files into task records. The constructor does all the work.

    Args:
        inputs: The paths to pass to `find_annotation_files`.
        videos: The source videos, for their frame rates and durations.
        name: The dataset name of the files whose names do not specify one.
        split: The split of the files whose names do not specify one.
        paper_filters: Whether to drop the stories that `get_rejection_reason` rejects. None filters only raw
            annotations: task files are already filtered, and the paper did not filter its training stories.

    Attributes:
        records: The records by `(dataset, split)` and then by task.
        dropped: The id of each dropped story, and the reason.
        counts: Statistics for the manifest.
        source: The manifest's source: "storybench", "own" for files of custom stories, or `MIXED_SOURCE` for both.
    """

    def __init__(
        self,
        inputs: Sequence[str | Path],
        *,
        videos: VideoIndex | None = None,
        name: str = "custom",
        split: str = "validation",
        paper_filters: bool | None = None,
    ) -> None:
        if not re.fullmatch(r"[a-z0-9_]{1,30}", name):
            raise MugenStoryError(f"name must be 1 to 30 lowercase letters, digits or underscores, got {name!r}.")
        self.videos, self.paper_filters = videos, paper_filters
        self.default_dataset_split = (name, normalize_split_name(split))
        self.records: dict[DatasetSplit, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self.dropped: list[tuple[str, str]] = []
        self.counts: Counter[str] = Counter()
        self._sources_by_id: dict[tuple[DatasetSplit, str], dict[str, AnnotationFile]] = defaultdict(dict)

        formats = {source: detect_format(source) for path in inputs for source in find_annotation_files(path)}
        sources = {"own" if format is None else "storybench" for format in formats.values()}
        self.source = sources.pop() if len(sources) == 1 else MIXED_SOURCE
        for source in (source for source, format in formats.items() if format == TASK_FORMAT):
            if not source.task:
                raise MugenStoryError(f"{source} is a task file. Name it after its task, as in story_gen.json.")
            self._add_records(self._get_dataset_split(source), source.task, read_task_file(source), source)
        from_task_files = set(self.records)
        unaligned_count = sum(align_story_spans(tasks) for tasks in self.records.values())
        self.counts["stories placed without action_exe.json, so without gaps"] = unaligned_count
        for source, format in formats.items():
            if format is None:
                self._add_custom_stories(source)
            elif format == RAW_FORMAT and self._get_dataset_split(source) in from_task_files:
                self._add_labels(source)
            elif format != TASK_FORMAT:
                self._add_annotations(source, format)
        if not self.records:
            example = "".join(f"For instance, {story_id}: {reason} " for story_id, reason in self.dropped[:1])
            raise MugenStoryError(f"No story is left to import. {example}Pass other files.")

    def _get_dataset_split(self, source: AnnotationFile) -> DatasetSplit:
        return source.dataset_split or self.default_dataset_split

    def _register_id(self, dataset_split: DatasetSplit, namespace: str, id: str, source: AnnotationFile) -> None:
        sources = self._sources_by_id[dataset_split, namespace]
        if id in sources:
            location = f"twice in {source}" if sources[id] == source else f"in both {sources[id]} and {source}"
            raise MugenStoryError(f"The id {id!r} is a duplicate: it is {location}. Remove or rename one.")
        sources[id] = source

    def _add_records(
        self, dataset_split: DatasetSplit, task: str, records: list[Record], source: AnnotationFile
    ) -> None:
        for record in records:
            self._register_id(dataset_split, task, record.id, source)
            self.records[dataset_split][task].append(record)

    def _add_story(
        self, dataset_split: DatasetSplit, story: Story, source: AnnotationFile, *, apply_filters: bool, is_custom: bool
    ) -> None:
        self._register_id(dataset_split, "story", story.id, source)
        if reason := apply_filters and get_rejection_reason(story):
            self.counts[f"stories dropped because {reason}"] += 1
            self.dropped.append((story.id, f"{reason}."))
            return
        timing = self.videos and self.videos.get_timing(story.video)
        frame_count = int(timing.seconds * FPS + 0.5) if timing else None
        if (
            frame_count is not None
            and not is_custom
            and max(round(start * FPS) for start, _ in story.times) >= frame_count
        ):
            frame_count = None  # the video is too short: keep the story, so that preparing the video reports it
        try:
            tasks = build_records(story, frame_count)
        except MugenStoryError as error:
            if is_custom:
                raise MugenStoryError(f"In {source}: {error}") from None
            self.counts["stories refused for a sentence without frames"] += 1
            self.dropped.append((story.id, str(error)))
            return
        for task in TASKS:
            for record in tasks[task] if is_custom else ():
                record.context = max(record.context[1] - _MAX_CUSTOM_CONTEXT_FRAMES, 0), record.context[1]
            self._add_records(dataset_split, task, tasks[task], source)

    def _add_custom_stories(self, source: AnnotationFile) -> None:
        if source.member or source.task:
            raise MugenStoryError(f"{source} holds no StoryBench records. Download it again.")
        name, default_split = self._get_dataset_split(source)
        for split, story in read_custom_stories(source.path, default_split):
            self._add_story((name, split), story, source, apply_filters=bool(self.paper_filters), is_custom=True)

    def _add_annotations(self, source: AnnotationFile, format: str) -> None:
        apply_filters = format == RAW_FORMAT if self.paper_filters is None else self.paper_filters
        name, default_split = self.default_dataset_split
        dataset_split = source.dataset_split or (name, default_split if format == RAW_FORMAT else "train")
        for story in read_stories(source, format, self._get_source_fps):
            self._add_story(dataset_split, story, source, apply_filters=apply_filters, is_custom=False)

    def _get_source_fps(self, video: str) -> float:
        if timing := self.videos and self.videos.get_timing(video):
            return timing.fps
        self.counts[f"narratives without their video, timed at {DEFAULT_SOURCE_FPS} fps"] += 1
        return DEFAULT_SOURCE_FPS

    def _add_labels(self, source: AnnotationFile) -> None:
        """Copy the labels of raw annotations to the matching records from task files."""
        tasks = self.records[self._get_dataset_split(source)]
        records_by_id = {(task, record.id): record for task, records in tasks.items() for record in records}
        for id, labels in read_raw_labels(source):
            labels_by_key = {(task, id): labels for task in ("story_cont", "story_gen")}
            labels_by_key |= {
                ("action_exe", f"{id}_{index}"): [sentence_labels] for index, sentence_labels in enumerate(labels)
            }
            for key, record_labels in labels_by_key.items():
                if key in records_by_id and len(records_by_id[key].texts) == len(record_labels):
                    records_by_id[key].labels = record_labels
