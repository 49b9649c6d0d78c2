"""Frame rate conversion with the rule of FFmpeg's fps filter."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_DURATION_SECONDS

from .media_file import TimedFrame


class FrameSelector:
    """Output frame `k` is the last source frame that starts before `start + (k + 0.5) / fps`.

    Args:
        time_base: The unit of the source's timestamps, in seconds.
        fps: The output frame rate.
        start: The time of output frame 0, in seconds.
    """

    def __init__(self, time_base: Fraction, fps: Fraction, start: Fraction) -> None:
        scale, offset = time_base * fps, Fraction(1, 2) - start * fps
        # Integer arithmetic is exact at the boundaries, and several times faster than Fraction's.
        self._scale, self._offset = scale.numerator * offset.denominator, offset.numerator * scale.denominator
        self._divisor = scale.denominator * offset.denominator
        self._max_frame_duration = int(MAX_DURATION_SECONDS / time_base)

    def get_output_index(self, timestamp: int) -> int:
        """Map a source timestamp to an output index.

        Args:
            timestamp: The start of a source frame, in units of `time_base`.

        Returns:
            The index of the first output frame that can show it.
        """
        return max((timestamp * self._scale + self._offset) // self._divisor, 0)

    def select_frames(self, frames: Iterable[TimedFrame], name: str, hold_last: bool) -> Iterator[av.VideoFrame]:
        """Drop and repeat `frames`. If the video starts late, its first selected frame fills the time before it.

        Args:
            frames: In presentation order.
            name: The video's name in error messages.
            hold_last: Repeat the last frame forever instead of stopping at its end.

        Returns:
            One frame per output index. A repeated frame is the same object.
        """
        previous, output_count = None, 0
        for current in frames:
            if previous is not None:
                self._check_duration(name, current.timestamp - previous.timestamp)
                index = self.get_output_index(current.timestamp)
                if index > self.get_output_index(previous.timestamp):
                    while output_count < index:
                        yield previous.frame
                        output_count += 1
            previous = current
        if previous is not None:
            self._check_duration(name, previous.duration)
            end_index = self.get_output_index(previous.timestamp + previous.duration)
            while hold_last or output_count < end_index:
                yield previous.frame
                output_count += 1

    def _check_duration(self, name: str, duration: int) -> None:
        if duration > self._max_frame_duration:
            raise MugenStoryError(f"{name} displays one frame for over an hour. Repair its timestamps, or cut it.")
