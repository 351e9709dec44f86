"""HTTP's gzip and deflate."""

import zlib
from collections.abc import Iterator

from offrun import InvalidArgument
from offrun._limits import Limits

from .tensors import brief

_WINDOWS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
_GREATEST_RATIO = 1032
_STEP = 4096


def coding_for(accepted: bytes) -> bytes | None:
    """HTTP libraries list every coding by default, and tensors shrink little, so only a lone one is a request."""
    return accepted if accepted in _WINDOWS else None


def compress(body: bytes, coding: bytes) -> bytes:
    return zlib.compress(body, 1, _WINDOWS[coding])


def decompress(body: bytes, coding: bytes, limits: Limits) -> bytes:
    if coding.lower() not in _WINDOWS:
        raise InvalidArgument(f"Content-Encoding is {brief(coding.decode('latin-1'))}, but must be gzip or deflate")
    coding = coding.lower()
    if len(body) * _GREATEST_RATIO > limits.max_http_body_bytes:
        what = "the body decompresses to at least {} bytes"
        size = 0
        for piece in _pieces(body, coding):  # Measured first, so that a refusal takes no memory.
            size += len(piece)
            limits.check("max_http_body_bytes", size, what)
    return b"".join(_pieces(body, coding))


def _pieces(body: bytes, coding: bytes) -> Iterator[bytes]:
    stream, view = zlib.decompressobj(_WINDOWS[coding]), memoryview(body)
    try:
        for start in range(0, len(body), _STEP):
            yield stream.decompress(view[start : start + _STEP])
            if stream.unused_data:
                raise zlib.error("there is more after its end")
        if not stream.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise InvalidArgument(f"the body is not valid {coding.decode()}: {error}") from None
