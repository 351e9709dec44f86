"""Opens zip files whose sizes can be believed."""

import os
import zipfile
from typing import IO

# The most that a member grows by. bzip2 and LZMA have no useful bound.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """`zipfile` reports damage with many kinds of exception, here and when a member is read."""
    size = file.seek(0, os.SEEK_END)
    archive = zipfile.ZipFile(file)
    members = archive.infolist()
    if len({member.filename for member in members}) < len(members):
        raise ValueError("two of its members have the same name")
    # Members may overlap, so each one's fitting is not enough.
    if (declared := sum(member.compress_size for member in members)) > size:
        raise ValueError(f"its members declare {declared} bytes, but it has {size}")
    for member in members:
        if member.compress_type not in _EXPANSION:
            raise ValueError(f"{member.filename} is compressed, and not by deflate")
        if member.file_size > member.compress_size * _EXPANSION[member.compress_type]:
            raise ValueError(f"{member.filename} declares {member.file_size} bytes, but holds {member.compress_size}")
    return archive
