"""Cutting a source video into clips, in tasks that are short enough to spread over threads."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, floor, inf
from typing import Any, NamedTuple

import numpy as np
import orjson

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.shards.writer import Sample
from mugen_story.media import encode_audio
from mugen_story.video_reader import VideoReader

from .clip_format import ClipFormat, encode_clip
from .rows import SkippedFile, VideoRow
from .sources import SourceVideo

_FRAMES_PER_TASK = 512
_MIN_BYTES_TO_PROBE = 8 << 20  # a smaller file is one task for each open-ended row
_ESTIMATED_BYTES_PER_SECOND = 100_000


class ClipRange(NamedTuple):
    """Consecutive clips of one `VideoRow`.

    Args:
        row_index: An index into `SourceVideo.rows`.
        first: The index of the first clip within the row.
        stop: The index after the last clip, or None for all that remain.
    """

    row_index: int
    first: int
    stop: int | None


class CuttingTask(NamedTuple):
    """The clips that one thread cuts with one open reader.

    Args:
        video: The source video.
        ranges: The clips to cut.
        estimated_clips: Their estimated number, which decides where shards end.
        progress: The task's portion of the source's size, in kB.
    """

    video: SourceVideo
    ranges: list[ClipRange]
    estimated_clips: int
    progress: int


@dataclass(frozen=True)
class ClipCutter:
    """Cuts videos with one set of options.

    Args:
        clip_format: The shape of the clips.
        stride: The number of frames between the starts of consecutive clips.
        directory_fps: The frame rate of directories of frames.
    """

    clip_format: ClipFormat
    stride: int
    directory_fps: float

    def plan_tasks(self, video: SourceVideo) -> list[CuttingTask]:
        """Divide a video into tasks of about `_FRAMES_PER_TASK` frames, independently of the number of workers.

        Args:
            video: The source video.

        Returns:
            The tasks, in clip order.
        """
        fps, frames = self.clip_format.fps, self.clip_format.frames
        clips_per_task, duration = max(_FRAMES_PER_TASK // max(self.stride, frames), 1), self._probe_duration(video)
        estimated_end = duration or video.fingerprint.byte_count / _ESTIMATED_BYTES_PER_SECOND
        groups: list[list[ClipRange]] = []
        counts: list[int] = []
        for index, row in enumerate(video.rows):
            end = min(row.end, duration or row.end) if row.end else estimated_end
            count = max((round((end - row.start) * fps) - frames) // self.stride + 1, 1)
            firsts = range(0, count, clips_per_task) if duration else range(1)
            for first in firsts:
                if not groups or counts[-1] >= clips_per_task:
                    groups.append([])
                    counts.append(0)
                stop = None if first == firsts[-1] else first + clips_per_task
                groups[-1].append(ClipRange(index, first, stop))
                counts[-1] += (stop or count) - first
        total = count_kilobytes(video)
        return [
            CuttingTask(video, ranges, count, (index + 1) * total // len(groups) - index * total // len(groups))
            for index, (ranges, count) in enumerate(zip(groups, counts))
        ]

    def run_task(self, task: CuttingTask) -> list[Sample | SkippedFile]:
        """Cut and encode clips. Clips before a decoding error are kept.

        Args:
            task: A result of `plan_tasks`.

        Returns:
            The clips and the unreadable ranges, followed by an empty sample that reports the progress.
        """
        results: list[Sample | SkippedFile] = []
        name = task.video.rows[0].name
        try:
            with self._open_reader(task.video) as reader:
                for clip_range in task.ranges:
                    try:
                        for result in self._cut_range(reader, task.video, clip_range):
                            results.append(result)
                    except MugenStoryError as error:
                        results.append(SkippedFile(name, str(error)))
        except (MugenStoryError, OSError) as error:
            results.append(SkippedFile(name, str(error)))
        return [*results, Sample({}, progress=task.progress)]

    def _open_reader(self, video: SourceVideo) -> VideoReader:
        row = video.rows[0]
        return VideoReader(row.location.load(), name=row.name, directory_fps=self.directory_fps)

    def _probe_duration(self, video: SourceVideo) -> float | None:
        if video.fingerprint.byte_count < _MIN_BYTES_TO_PROBE or not video.rows[0].location.is_seekable:
            return None
        try:
            with self._open_reader(video) as reader:
                return reader.duration
        except (MugenStoryError, OSError):  # `run_task` reports it
            return None

    def _cut_range(self, reader: VideoReader, video: SourceVideo, clips: ClipRange) -> Iterator[Sample | SkippedFile]:
        row, fps, frames = video.rows[clips.row_index], self.clip_format.fps, self.clip_format.frames
        start, end = row.start + clips.first * self.stride / fps, row.end
        if (stop := clips.stop or self._count_complete_clips(reader, row)) > clips.first:
            end = row.start + ((stop - 1) * self.stride + frames) / fps
        window: deque[Any] = deque(maxlen=frames)
        for count, frame in enumerate(reader.iter_yuv_frames(fps, self.clip_format.size, start, end), 1):
            window.append(frame)
            if count >= frames and (count - frames) % self.stride == 0:
                clip_index = clips.first + (count - frames) // self.stride
                yield self._create_sample(reader, video, clips.row_index, clip_index, list(window))
        if clips.first or len(window) == frames:
            return
        if len(window) >= ceil(frames / 2):
            yield self._create_sample(reader, video, clips.row_index, 0, list(window))
        else:
            yield SkippedFile(
                row.name,
                f"It has {len(window) / fps:g} s of video from {row.start:g} s, under half of a clip of "
                f"{self.clip_format.seconds:g} s. Check start and end, or lower --seconds.",
            )

    def _count_complete_clips(self, reader: VideoReader, row: VideoRow) -> int:
        """Count the row's clips, to avoid decoding past the last one. Return 0 if the duration is unreadable."""
        try:
            end = min(row.end or inf, reader.duration)
        except MugenStoryError:  # decoding reports it, after the clips that are readable
            return 0
        return (floor((end - row.start) * self.clip_format.fps + 0.5) - self.clip_format.frames) // self.stride + 1

    def _create_sample(
        self, reader: VideoReader, video: SourceVideo, row_index: int, clip_index: int, frames: list[Any]
    ) -> Sample:
        row, clip_format = video.rows[row_index], self.clip_format
        start, padding = row.start + clip_index * self.stride / clip_format.fps, clip_format.frames - len(frames)
        metadata = {
            "id": f"{video.key}-{row_index}-{clip_index}",
            "auto_text": row.auto_text,
            "manual_texts": row.texts,
            "video": video.group,
            "source_start": round(start, 6),
            "padded_frames": padding,
        }
        members = {"json": orjson.dumps(metadata), "mp4": encode_clip(frames + frames[-1:] * padding, clip_format.fps)}
        if (audio := reader.read_audio(start, start + len(frames) / clip_format.fps)) is not None:
            audio = np.pad(audio[: clip_format.sample_count], (0, max(clip_format.sample_count - len(audio), 0)))
            members["flac"] = encode_audio(audio, "flac")
        remarks = {
            "clips without audio": audio is None,
            "clips without a caption": not (row.texts or row.auto_text),
            "short clips, padded with their last frame": padding,
        }
        return Sample(members, remarks=tuple(filter(remarks.get, remarks)), progress=0)


def count_kilobytes(video: SourceVideo) -> int:
    """Measure a video for the progress bar.

    Args:
        video: The source video.

    Returns:
        Its size in kB, rounded up.
    """
    return ceil(video.fingerprint.byte_count / 1000)
