"""How files are described, in a message and to its readers."""

from typing import Annotated

from msgspec import Meta, Struct

from hcom import text
from hcom.errors import HcomError

MAX_FILE = 1024**3
MAX_ATTACHMENTS = 100
MAX_LABEL = 255

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
FileSize = Annotated[int, Meta(ge=0, le=MAX_FILE)]
Label = Annotated[str, Meta(max_length=MAX_LABEL)]


class NoRoom(HcomError):
    """The quota or the disk is full."""


class Content(Struct, frozen=True):
    """Some bytes, wherever they are."""

    sha256: Sha256
    size: FileSize


class Attachment(Struct, frozen=True, omit_defaults=True):
    """One entry in a message's list of files. The name is a label, and never a path."""

    name: Label
    size: FileSize
    sha256: Sha256
    # Whether the bytes are a folder, as `files.folders` packs one.
    folder: bool = False

    @property
    def content(self) -> Content:
        return Content(self.sha256, self.size)

    def render(self) -> str:
        kind = "folder, " if self.folder else ""
        return f"{text.json_line(self.name)} ({kind}{text.size(self.size)})"


class LocalFile(Struct, frozen=True, omit_defaults=True):
    """An attachment, and where it is on this device: nowhere, if `path` is None."""

    name: str
    size: int
    sha256: str
    path: str | None
    folder: bool = False

    @classmethod
    def of(cls, attachment: Attachment, path: str | None) -> "LocalFile":
        return cls(attachment.name, attachment.size, attachment.sha256, path, attachment.folder)

    @property
    def attachment(self) -> Attachment:
        return Attachment(self.name, self.size, self.sha256, self.folder)


class Staged(Struct, frozen=True):
    """What is ready to go with a message."""

    attachment: Attachment
    # Of a folder: its links, sockets and the like, which do not travel.
    left_out: list[str] = []

    def render_left_out(self) -> str:
        shown = ", ".join(map(text.json_line, self.left_out[:5])) + ", ..." * bool(
            self.left_out[5:]
        )
        return (
            f"{text.json_line(self.attachment.name)} goes without {shown}: only plain files "
            "and folders travel, and neither git's nor hcom's own."
        )
