"""How files are described, in a message and to its readers."""

import contextlib
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from hcom import text
from hcom.errors import BadInput, HcomError

MAX_FILE = 1024**3
MAX_ATTACHMENTS = 100
MAX_LABEL = 255
HOW_TO_MAKE_ROOM = "Free some space, or raise `hcom config files_quota`."

Sha256 = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
FileSize = Annotated[int, Meta(ge=0, le=MAX_FILE)]
Label = Annotated[str, Meta(max_length=MAX_LABEL)]


class NoRoom(HcomError):
    """The quota or the disk is full."""


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """Word a failure to take something in."""
    start = f"cannot attach {text.one_line(text.repaired(what))}"
    try:
        yield
    except NoRoom as error:
        raise NoRoom(f"{start}: {error}. {HOW_TO_MAKE_ROOM}") from None
    except (OSError, BadInput) as error:
        raise BadInput(f"{start}: {getattr(error, 'strerror', None) or error}.") from None


class Content(Struct, frozen=True):
    """Some bytes, wherever they are."""

    sha256: Sha256
    size: FileSize

    @property
    def name(self) -> bytes:
        return bytes.fromhex(self.sha256)


class FileTicket(Struct, frozen=True, array_like=True):
    """What a device shows to get a file from another."""

    sha256: Sha256
    # The uid of a message that has it. Empty for a loan.
    message: bytes
    # A copy from that device was damaged, so it should check its own.
    doubted: bool

    def encode(self) -> bytes:
        return msgpack.encode(self)

    @classmethod
    def decode(cls, encoded: bytes) -> "FileTicket | None":
        try:
            return msgpack.decode(encoded, type=cls)
        except (ValueError, RecursionError):
            return None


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

    @property
    def weight(self) -> int:
        """What it takes of the quota. A folder is kept both packed and unpacked."""
        return self.size * (2 if self.folder else 1)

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
    # Why a reader has no copy of a file that is on this device.
    no_copy: str = ""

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
    # Of a folder: the entries that arrive under another name.
    renamed: list[str] = []

    def render_left_out(self) -> str:
        return (
            f"{text.json_line(self.attachment.name)} goes without {_some(self.left_out)}: only "
            "plain files and folders travel, and neither git's nor hcom's own."
        )

    def render_renamed(self) -> str:
        return (
            f"in {text.json_line(self.attachment.name)}, these get a name that every system "
            f"allows: {_some(self.renamed)}. To keep their names, attach an archive."
        )


def _some(names: list[str]) -> str:
    return ", ".join(map(text.json_line, names[:5])) + ", ..." * bool(names[5:])
