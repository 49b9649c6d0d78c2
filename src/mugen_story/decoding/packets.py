"""Filters over demuxed packets, which repair timestamps or avoid decoding work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av

Packet = av.Packet
# The thresholds of the ffmpeg command, in seconds.
_MAX_FORWARD_JUMP, _MAX_BACKWARD_JUMP = 10, 0.1
_LOOKAHEAD_PACKETS = 16  # the maximum reordering depth of H.264
_HISTORY_PACKETS = 300
_MAX_BUFFERED_BYTES = 64 << 20


class PacketHistory:
    """An iterator of packets that can replay its most recent ones, for files in which seeking is not exact.

    Args:
        packets: The packets of one stream, in decoding order.
    """

    def __init__(self, packets: Iterator[Packet]) -> None:
        self._packets = packets
        self._recent: deque[Packet] = deque(maxlen=_HISTORY_PACKETS)

    def can_replay(self, target: int) -> bool:
        """Return whether decoding can restart from the retained packets.

        Args:
            target: A timestamp in the stream's time base.

        Returns:
            True if a retained keyframe starts at or before `target`.
        """
        return any(_is_keyframe_before(packet, target) for packet in self._recent)

    def __iter__(self) -> Iterator[Packet]:
        yield from tuple(self._recent)
        for packet in self._packets:
            self._recent.append(packet)
            yield packet


def remove_discontinuities(packets: Iterable[Packet]) -> Iterator[Packet]:
    """Shift timestamps that restart or jump, as in concatenated MPEG streams, so that they continue.

    Args:
        packets: The interleaved packets of all selected streams, which share one offset. Modified in place.

    Returns:
        The same packets.
    """
    offset = 0.0
    previous: dict[int, tuple[float, float]] = {}  # decoding time and duration, by stream index
    for packet in packets:
        time_base = float(packet.time_base)
        last_time, last_duration = previous.get(packet.stream_index, (None, 0.0))
        time = expected_time = None if last_time is None else last_time + last_duration
        if packet.dts is not None:
            time = packet.dts * time_base + offset
            if expected_time is not None and not (
                -last_duration - _MAX_BACKWARD_JUMP <= time - expected_time <= _MAX_FORWARD_JUMP
            ):
                offset, time = offset + expected_time - time, expected_time
        if time is not None:
            previous[packet.stream_index] = time, (packet.duration or 0) * time_base
        if shift := round(offset / time_base):
            packet.pts, packet.dts = (None if ticks is None else ticks + shift for ticks in (packet.pts, packet.dts))
        yield packet


def find_end_timestamp(packets: Iterable[Packet], reorder_depth: int, default_duration: int) -> int | None:
    """Find the end of the last displayed frame without decoding.

    Args:
        packets: The last packets of a video stream, in decoding order.
        reorder_depth: The decoder's delay in frames, which gives the display time of a packet without `pts`.
        default_duration: Of packets that have none, in the stream's time base.

    Returns:
        A timestamp in the stream's time base, or None if no packet is displayed.
    """
    end, lacks_pts = None, False
    for packet in packets:
        if packet.is_discard:
            continue
        duration = packet.duration or default_duration
        lacks_pts |= packet.pts is None
        starts = [] if packet.pts is None else [packet.pts]
        if lacks_pts and packet.dts is not None:
            starts.append(packet.dts + reorder_depth * duration)
        packet_end = max(starts, default=end or 0) + duration
        end = packet_end if end is None else max(end, packet_end)
    return end


def skip_to_keyframe(packets: Iterator[Packet], target: int) -> Iterator[Packet]:
    """Drop the packets before the last keyframe at or before `target`, without decoding them.

    Args:
        packets: The packets of one stream, in decoding order.
        target: A timestamp in the stream's time base.

    Returns:
        The remaining packets.
    """
    buffered: list[Packet] = []
    byte_count = 0
    for packet in packets:
        if _is_keyframe_before(packet, target):
            buffered, byte_count = [], 0
        buffered.append(packet)
        byte_count += packet.size
        if (packet.dts is not None and packet.dts > target) or byte_count > _MAX_BUFFERED_BYTES:
            break
    yield from buffered
    yield from packets


def skip_unused_frames(
    packets: Iterable[Packet], codec: Any, get_output_index: Callable[[int], int]
) -> Iterator[Packet]:
    """Make an H.264 decoder skip each non-reference frame that a later frame replaces in the output.

    Args:
        packets: The packets of one stream, in decoding order.
        codec: The decoder. Its `skip_frame` is set before each packet is yielded.
        get_output_index: Maps a packet's `pts` to the index of the first output frame that could show it.

    Returns:
        The same packets.
    """
    pending: deque[tuple[Packet, int | None]] = deque()
    latest_pts: dict[int | None, int] = {}  # by output index
    previous_pts, is_reordered = None, False

    def pop_packet() -> Packet:
        packet, index = pending.popleft()
        # Until `pts` has decreased once, it may be a copy of the decoding order, as in files remuxed from AVI.
        is_unused = is_reordered and packet.pts is not None and packet.pts < latest_pts.get(index, packet.pts)
        codec.skip_frame = "NONREF" if is_unused else "DEFAULT"
        return packet

    for packet in packets:
        index = None
        if packet.pts is not None and not packet.is_discard:
            index = get_output_index(packet.pts)
            latest_pts[index] = max(packet.pts, latest_pts.pop(index, packet.pts))
            if len(latest_pts) > 2 * _LOOKAHEAD_PACKETS:
                del latest_pts[next(iter(latest_pts))]
            is_reordered |= previous_pts is not None and packet.pts < previous_pts
            previous_pts = packet.pts
        pending.append((packet, index))
        if len(pending) > _LOOKAHEAD_PACKETS:
            yield pop_packet()
    while pending:
        yield pop_packet()


def _is_keyframe_before(packet: Packet, target: int) -> bool:
    timestamp = packet.dts if packet.pts is None else packet.pts
    return packet.is_keyframe and timestamp is not None and timestamp <= target
