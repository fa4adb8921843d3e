"""Prepares the body of a server's response for storing."""

import contextlib
import zlib

from matrix import secrets

_MAX_DECODED_BYTES = 64 * 1024**2


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding.lower() in ("gzip", "x-gzip", "deflate"):
        # The first value accepts the gzip and zlib formats, and the second accepts raw data.
        for window_bits in (32 + zlib.MAX_WBITS, -zlib.MAX_WBITS):
            with contextlib.suppress(zlib.error):
                return zlib.decompressobj(window_bits).decompress(body, _MAX_DECODED_BYTES)
    return body


def body_to_store(body: bytes, encoding: str) -> bytes:
    """Returns the body without its Content-Encoding, and without any credential that it repeats."""
    body = _decompressed(body, encoding)
    if b"\0" in body:
        return body
    text = secrets.redact_output(body.decode(errors="surrogateescape"))
    return text.encode(errors="surrogateescape")
