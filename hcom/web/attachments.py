"""Files from the browser, and to it.

Only a picture, known by its first bytes, is ever shown. Anything else is a download, so that an
attached page or SVG cannot run as this site.
"""

import asyncio
import tempfile
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from hcom import text
from hcom.errors import BadInput, HcomError, NotFound
from hcom.files import images, labels
from hcom.files.records import Attachment, LocalFile
from hcom.ipc.client import Client
from hcom.operations import files, history
from hcom.operations.daemon_link import DaemonLink
from hcom.web.forms import limited

MAX_UPLOAD = 256 * 1024 * 1024
# A larger picture is fetched only when it is asked for.
MAX_PREVIEW = 20 * 1024 * 1024
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "private, max-age=3600",
    "Content-Encoding": "identity",  # Compressing a large file would hold up every other request.
}


def has_preview(file: Attachment | LocalFile) -> bool:
    return file.name.lower().endswith(_PICTURES) and file.size <= MAX_PREVIEW and not file.folder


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

    def fetch(daemon: Client) -> Response:
        found = files.fetch_all(daemon, daemon.call(history.number, message))
        file = next((each for each in found if each.sha256 == sha256), None)
        if not (file and file.path):
            raise NotFound("that message has no such file.")
        if file.folder:
            raise HcomError(f"that is a folder. Copy it with `hcom get {message}`.")
        with open(file.path, "rb") as opened:
            picture = images.media_type(opened.read(images.START_BYTES))
        return FileResponse(
            file.path,
            headers=_HEADERS,
            media_type=picture or "application/octet-stream",
            filename=labels.visible(file.name),
            content_disposition_type="inline" if picture else "attachment",
        )

    return await link.use(fetch)
