"""Files from the browser, and to it.

Only a picture, known by both its name and its first bytes, is ever shown. Anything else is a
download, so that an attached page or SVG cannot run as this site.
"""

import asyncio
import html
import io
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from starlette.requests import Request
from starlette.responses import FileResponse, Response, StreamingResponse

from hcom import text
from hcom.errors import BadInput, NotFound
from hcom.files import images, labels
from hcom.files.records import Attachment, LocalFile
from hcom.ipc.client import Client
from hcom.operations import files, history
from hcom.operations.daemon_link import DaemonLink
from hcom.web.forms import limited

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MAX_UPLOAD = 256 * 1024 * 1024
# A message's files are fetched together, so past this in all, only when they are asked for.
MAX_PREVIEW = 20 * 1024 * 1024
# A browser has six connections to a site, and pictures that are on their way must not hold them.
PREVIEW_WAIT_S = 0.2
_PIECE = 256 * 1024
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "private, max-age=3600",
    "Content-Encoding": "identity",  # Compressing a large file would hold up every other request.
}


def has_preview(file: Attachment | LocalFile, among: Sequence[Attachment | LocalFile]) -> bool:
    """By name, as the bytes may be on another device. `download` looks at those."""
    return _has_picture_name(file) and sum(each.size for each in among) <= MAX_PREVIEW


def _has_picture_name(file: Attachment | LocalFile) -> bool:
    return file.name.lower().endswith(_PICTURES) and not file.folder


def _label_for(file: LocalFile) -> Response:
    """In place of the preview of a file that only its name calls a picture."""
    words = f"Download {labels.visible(file.name)} ({text.size(file.size)})"
    drawn = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{8 * len(words) + 24}" height="30">'
        '<text x="12" y="20" font-family="monospace" font-size="13" fill="gray">'
        f"{html.escape(words)}</text></svg>"
    )
    return Response(drawn, headers=_HEADERS, media_type="image/svg+xml")


def staged(token: str) -> Attachment:
    """What `upload` gave the browser. Sending checks that it is staged."""
    try:
        return msgspec.json.decode(token, type=Attachment)
    except msgspec.DecodeError:
        raise BadInput("an attachment is not one that was uploaded. Attach it again.") from None


async def upload(link: DaemonLink, request: Request) -> Response:
    name = labels.harmless(request.query_params.get("name", ""))
    with tempfile.TemporaryDirectory(prefix="hcom-upload-") as folder:
        with (path := Path(folder, name)).open("wb") as file:
            async for piece in limited(request, MAX_UPLOAD, "an upload"):
                await asyncio.to_thread(file.write, piece)
        (made,) = await link.call(files.stage, [str(path)])
    answer = {"name": made.attachment.name, "token": text.json_line(made.attachment)}
    return Response(msgspec.json.encode(answer), media_type="application/json")


async def download(link: DaemonLink, request: Request) -> Response:
    message, sha256 = request.path_params["message"], request.path_params["sha256"]
    is_preview = "preview" in request.query_params

    def wanted(found: list[LocalFile]) -> LocalFile:
        if not (file := next((each for each in found if each.sha256 == sha256), None)):
            raise NotFound("that message has no such file.")
        return file

    def fetch(daemon: Client) -> Response:
        number = daemon.call(history.number, message)
        file = wanted(daemon.call(files.fetch, number, PREVIEW_WAIT_S).files)
        if not (file.path or is_preview):
            file = wanted(files.fetch_all(daemon, number))
        if not file.path:
            return Response(status_code=202)  # The script asks again.
        if file.folder:
            name = quote(f"{labels.visible(file.name)}.zip", safe="")
            saved = {"Content-Disposition": f"attachment; filename*=utf-8''{name}"}
            pieces = _zipped(Path(file.path))
            return StreamingResponse(pieces, 200, _HEADERS | saved, "application/zip")
        with open(file.path, "rb") as opened:
            picture = images.media_type(opened.read(images.START_BYTES))
        if is_preview and not picture:
            return _label_for(file)
        picture = picture if is_preview or _has_picture_name(file) else None
        return FileResponse(
            file.path,
            headers=_HEADERS,
            media_type=picture or "application/octet-stream",
            filename=labels.visible(file.name),
            content_disposition_type="inline" if picture else "attachment",
        )

    return await link.use(fetch)


class _Spool(io.RawIOBase):
    """It cannot seek, so a zip file is written to it from start to end."""

    def __init__(self) -> None:
        self._held = bytearray()

    def write(self, data: "ReadableBuffer") -> int:
        self._held += data
        return memoryview(data).nbytes

    def drain(self) -> bytes:
        held, self._held = self._held, bytearray()
        return bytes(held)


def _zipped(folder: Path) -> Iterator[bytes]:
    """From hcom's unpacked copy, whose names are safe. Those in the sender's archive may not be."""
    spool = _Spool()
    # Some unpackers refuse a streamed entry unless it is deflated.
    with zipfile.ZipFile(spool, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in [folder, *sorted(folder.rglob("*"))]:
            name = path.relative_to(folder.parent).as_posix()
            if path.is_dir():
                archive.mkdir(name, 0o700)
                continue
            with path.open("rb") as file, archive.open(name, "w") as entry:
                while piece := file.read(_PIECE):
                    entry.write(piece)
                    yield spool.drain()
    yield spool.drain()
