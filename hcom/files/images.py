"""The attachments that a model can be shown as pictures, known by their first bytes."""

import base64
import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from hcom.files.records import LocalFile

# Models refuse an image of over 5 MB in base64. Any that is left out still has its path.
MAX_IMAGE, MAX_TOGETHER, MAX_IMAGES = 3_700_000, 8_000_000, 10

START_BYTES = 12
_START = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


class Image(NamedTuple):
    media_type: str
    base64: str


def media_type(start: bytes) -> str | None:
    """Given a file's first `START_BYTES`. None unless it is a picture."""
    kind = _START.match(start)
    return f"image/{kind.lastgroup}" if kind else None


def among(files: Iterable[LocalFile]) -> list[Image]:
    found, left = list[Image](), MAX_TOGETHER
    for each in files:
        if each.path and each.size <= min(MAX_IMAGE, left) and len(found) < MAX_IMAGES:
            with contextlib.suppress(OSError), open(each.path, "rb") as file:
                if kind := media_type(start := file.read(START_BYTES)):
                    data = base64.b64encode(start + file.read(each.size)).decode()
                    found.append(Image(kind, data))
                    left -= each.size
    return found
