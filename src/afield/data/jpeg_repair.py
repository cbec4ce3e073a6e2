"""Recovery of JPEG files that hold all their image data but lack the end-of-image marker."""

import io
import re

from PIL import Image

END_MARKER = b"\xff\xd9"
# The first marker that cannot occur in or between scans is where a vendor's trailer has begun.
_AFTER_BASELINE_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_AFTER_PROGRESSIVE_SCANS = re.compile(rb"\xff[^\x00\xc4\xd0-\xd7\xda\xdd\xff]")
# Arbitrary entropy-coded bytes, with every restart marker so that a decoder that awaits one continues.
_PADDING = b"".join(b"\x5a\xc3\x96\x3c" * 64 + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8))


def append_end_marker(content: bytes) -> bytes | None:
    """Return `content` with an end-of-image marker after its last scan, or None if image data is missing.

    libjpeg fills missing data with grey and Pillow hides its warning. The data is complete if bytes that are appended
    to it do not change the decoded pixels.
    """
    stream = io.BytesIO(content)
    with Image.open(stream, formats=["JPEG"]) as image:
        pattern = _AFTER_PROGRESSIVE_SCANS if image.info.get("progressive") else _AFTER_BASELINE_SCAN
        trailer = pattern.search(content, stream.tell())  # Pillow stops reading at the first scan
    scans = content[: trailer.start()] if trailer else content
    try:
        is_complete = _decode_pixels(scans + END_MARKER) == _decode_pixels(scans + _PADDING + END_MARKER)
    except OSError:
        return None
    return scans + END_MARKER if is_complete else None


def _decode_pixels(content: bytes) -> bytes:
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        return image.tobytes()
