"""Detection of truncated files from the byte sizes that their containers declare.

FFmpeg ends such a file without an error, and the duration in its header can be absent or wrong.
"""

import io
from typing import IO

_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
_FIRST_MP4_BOXES = (b"ftyp", b"styp", b"moov", b"mdat", b"wide", b"free")


def is_truncated(file: IO[bytes]) -> bool:
    """Return whether an MP4, Matroska or AVI file ends inside its media data.

    Args:
        file: A seekable binary file. Its position changes.

    Returns:
        False for other formats, and for streamed files that declare no size.
    """
    file_size = file.seek(0, io.SEEK_END)
    header = _read_at(file, 0, 12)
    if header.startswith(_EBML_MAGIC):
        segment_offset = _find_ebml_element_end(file, 0)
        return _find_ebml_element_end(file, segment_offset) > file_size
    if header.startswith(b"RIFF") and header.endswith(b"AVI "):
        return file_size < int.from_bytes(header[4:8], "little") < 0xFFFFFFFF
    return header[4:8] in _FIRST_MP4_BOXES and _is_mp4_truncated(file, file_size)


def _read_at(file: IO[bytes], offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _find_ebml_element_end(file: IO[bytes], offset: int) -> int:
    """Return the end offset of the element at `offset`, which has a 4-byte ID, or 0 if its size is unknown."""
    field = _read_at(file, offset + 4, 8) or b"\xff"
    field_length = min(9 - field[0].bit_length(), 8)
    unknown_size = (1 << 7 * field_length) - 1
    size = int.from_bytes(field[:field_length]) & unknown_size
    return 0 if size == unknown_size else offset + 4 + field_length + size


def _is_mp4_truncated(file: IO[bytes], file_size: int) -> bool:
    offset, box_type = 0, b""
    while offset + 8 <= file_size:
        header = _read_at(file, offset, 16)
        size, box_type = int.from_bytes(header[:4]), header[4:8]
        if size == 1:
            size = int.from_bytes(header[8:])
        if size < 8:  # 0 means that the box extends to the end of the file
            return False
        offset += size
    return box_type == b"moof" or (box_type == b"mdat" and offset > file_size)
