"""The files on this device's disk, and the quota on them.

    hcom-files/HASH.data   the bytes, once they are whole and match their hash
    hcom-files/HASH.part   the start of them, while they are being fetched
    hcom-files/HASH/NAME   the same bytes under their name, or a folder unpacked, and sealed
    hcom-files/HASH.own/READER-KEY/NAME   what one reader was given with one message
    hcom-files/HASH.mirrors   such folders elsewhere, which are deleted with these

The disk is the only record, so nothing can disagree with it after a crash or a restore. The table
`files` adds when each was last used. No method here may be called under the store's lock, except
`has`, `named`, `own_place` and `touch`.
"""

import contextlib
import errno
import hashlib
import io
import math
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from hcom import platform, text
from hcom.config import ConfigFile, keys
from hcom.errors import BadInput
from hcom.files import labels, seals
from hcom.files.records import MAX_FILE, Attachment, Content, NoRoom
from hcom.platform import beneath
from hcom.platform.files import read_or_empty, real_path, sync_folder
from hcom.platform.home import ATTACHMENTS
from hcom.store import Store
from relay import disk

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MB = 1024 * 1024
# Left free on the disk, so that files never stop the conversation.
SPARE = 32 * MB
# Hex digits of a hash in a path. 128 bits cannot be matched on purpose.
STEM = 40
# Seconds for which a file that a reader was just told of does not make way for one that is coming.
JUST_USED = 600.0
_DRAFT = "draft-"
_OWN = ".own"
# Ends the name of an entry in such a folder that stands for one more copy of the bytes.
_COUNTED = ".counted"


@contextlib.contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NoRoom("the disk is full") from None


class Shelf:
    def __init__(
        self, home: Path, config: ConfigFile, store: Store, elapsed: Callable[[], float]
    ) -> None:
        self.root = home / ATTACHMENTS
        self._config, self._store, self._elapsed = config, store, elapsed
        # Each gives the hashes of files that must stay.
        self.needs: list[Callable[[], set[str]]] = []
        self._lock = threading.RLock()  # Taken before the store's.
        self._drafts = f"{_DRAFT}{os.urandom(4).hex()}"
        self._handing_out = threading.Lock()
        self._in_use: Counter[str] = Counter()
        self._promises: list[tuple[str, int]] = []

    def data(self, sha256: str) -> Path:
        return self.root / f"{sha256[:STEM]}.data"

    def part(self, sha256: str) -> Path:
        return self.root / f"{sha256[:STEM]}.part"

    def has(self, content: Content) -> bool:
        try:
            return self.data(content.sha256).stat().st_size == content.size
        except OSError:
            return False

    def named(self, attachment: Attachment) -> Path | None:
        """Where it is under its name, exactly as it was sent."""
        path = self._place(attachment)
        return path if seals.is_intact(path) else None

    def _place(self, attachment: Attachment) -> Path:
        folder = attachment.sha256[:STEM] + (".d" if attachment.folder else "")
        return self.root / folder / labels.harmless(attachment.name)

    def _own(self, attachment: Attachment) -> Path:
        return self.root / f"{attachment.sha256[:STEM]}{_OWN}"

    def own_place(
        self, attachment: Attachment, reader: int, message: str, home: Path | None = None
    ) -> Path:
        """Where that reader gets it with that message: in this home, or in another."""
        name, own = labels.harmless(attachment.name), self._own(attachment)
        key = hashlib.sha256(f"{message} {attachment.folder} {name}".encode()).hexdigest()[:12]
        return (home / ATTACHMENTS / own.name if home else own) / f"{reader}-{key}" / name

    def stem_of(self, path: str, readers: Collection[int | None]) -> str:
        """The start of the hash of the named file that `path` really leads to or into, or ''.

        The copies of all but these `readers` do not count.
        """
        real, root = Path(real_path(path)), real_path(self.root)
        parts = real.relative_to(root).parts if real.is_relative_to(root) else ()
        first, second = (*parts, "", "")[:2]
        if first.endswith(_OWN) and second.partition("-")[0] not in map(str, readers):
            return ""
        stem = first.removesuffix(".d").removesuffix(_OWN)
        return stem if len(stem) == STEM else ""

    def hand_out(self, attachment: Attachment, path: Path) -> None:
        """Have a copy at an `own_place` too, for as long as it is here, or raise NoRoom.

        Never a link, through which one reader's edit would reach the others.
        """
        sha256, own = attachment.sha256, self._own(attachment)
        with self._handing_out, self.using(sha256), contextlib.ExitStack() as stack:
            if os.path.lexists(path):
                return
            stack.enter_context(reporting_a_full_disk())
            source = self.name(attachment)
            weight = self.weights()[sha256[:STEM]] + attachment.size
            stack.enter_context(self.room(sha256, weight, patient=True))
            own.mkdir(exist_ok=True)
            if path.parent.parent != own:
                with own.with_suffix(".mirrors").open("ab") as record:
                    record.write(os.fsencode(path.parent.parent) + b"\0")
            path.parent.mkdir(parents=True, exist_ok=True)
            # A copy that is cut short, as by a full disk, must not pass for the file.
            with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=path.parent) as folder:
                draft = Path(folder, "new")
                if attachment.folder:
                    shutil.copytree(source, draft, copy_function=shutil.copy)
                else:
                    shutil.copy(source, draft)
                draft.rename(path)
            (own / f"{path.parent.name}{_COUNTED}").touch()

    def name(self, attachment: Attachment, *, patient: bool = False) -> Path:
        """Make `named` true of bytes that are here."""
        from hcom.files import folders

        if path := self.named(attachment):
            return path
        self.set_aside_if_changed(attachment)
        path, data = self._place(attachment), self.data(attachment.sha256)
        with self.using(attachment.sha256), reporting_a_full_disk(), self._draft() as draft:
            path.parent.mkdir(exist_ok=True)
            if attachment.folder:
                weight = max(
                    attachment.weight, self.weights()[attachment.sha256[:STEM]] + attachment.size
                )
                with self.room(attachment.sha256, weight, patient=patient), data.open("rb") as file:
                    draft.mkdir()
                    folders.unpack(file, draft)
                    self._settle(draft, path)
            else:
                beneath.link_or_copy(data, draft)
                self._settle(draft, path)
        return path

    def set_aside_if_changed(self, attachment: Attachment) -> None:
        """Then `has` is true only of the right bytes, and `name` can make it anew."""
        path = self._place(attachment)
        with self._lock:
            if os.path.lexists(path) and not seals.is_intact(path):
                (own := self._own(attachment)).mkdir(exist_ok=True)
                path.rename(Path(tempfile.mkdtemp(_COUNTED, "changed-", own), path.name))
        # They may have been written to under any of their names.
        data = self.data(attachment.sha256)
        if not seals.is_intact(data) and self.verify(attachment.sha256):
            seals.seal(data)

    def _settle(self, draft: Path, path: Path) -> None:
        with self._lock:
            if not path.exists():  # Another thread may have been quicker.
                draft.rename(path)
                seals.seal(path)  # Afterwards, since moving a folder may set its time.

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        """A path that is not in use, and of which nothing is left afterwards."""
        platform.make_private_dir(self.root)
        with tempfile.TemporaryDirectory(prefix=self._drafts, dir=self.root) as folder:
            yield Path(folder, "new")

    @contextlib.contextmanager
    def adding(self, size: int = 0) -> Iterator["NewFile"]:
        """With `size`, others first make way on the disk. The quota waits for its hash."""
        with reporting_a_full_disk(), self._draft() as draft, contextlib.ExitStack() as stack:
            self.clear_disk_for(size)
            yield NewFile(self, draft, stack.enter_context(draft.open("xb")), stack)

    def keep(self, path: Path, content: Content) -> None:
        """Take over a file that is on the disk for good, and is known to hold `content`."""
        self.touch(content.sha256)
        if self.verify(content.sha256):
            path.unlink()
        else:
            seals.seal(path)
            os.replace(path, self.data(content.sha256))
            sync_folder(self.root)

    def verify(self, sha256: str) -> bool:
        """Read it all, and say whether it is right. A damaged copy is deleted."""
        try:
            with self.data(sha256).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                    return True
        except FileNotFoundError:
            return False
        for kind in ("", ".d", ".data"):
            beneath.delete(self.root / f"{sha256[:STEM]}{kind}")
        return False

    def touch(self, sha256: str) -> None:
        with self._store.transaction(durable=False):
            self._store.run("REPLACE INTO files VALUES (?, ?)", sha256[:STEM], self._elapsed())

    @contextlib.contextmanager
    def using(self, sha256: str) -> Iterator[None]:
        """It is not evicted meanwhile."""
        with self._lock:
            self._in_use[sha256] += 1
        try:
            yield
        finally:
            with self._lock:
                self._in_use -= Counter([sha256])

    # The quota.

    @property
    def quota(self) -> int:
        return self._config.last_good()[keys.FILES_QUOTA] * MB

    def weights(self) -> Counter[str]:
        """The bytes that each file takes. Each copy, or unpacked folder, counts as much again."""
        sizes, copies = Counter[str](), Counter[str]()
        with contextlib.suppress(FileNotFoundError), os.scandir(self.root) as entries:
            for entry in entries:
                stem, _, kind = entry.name.partition(".")
                with contextlib.suppress(FileNotFoundError):
                    if kind in ("data", "part"):
                        sizes[stem] += entry.stat().st_size
                    elif kind == "d":
                        copies[stem] += len(os.listdir(entry))
                    elif entry.name.endswith(_OWN):
                        sizes[stem] += 0  # It expires even if the bytes were damaged and have gone.
                        copies[stem] += sum(name.endswith(_COUNTED) for name in os.listdir(entry))
        return Counter({stem: size * (1 + copies[stem]) for stem, size in sizes.items()})

    @contextlib.contextmanager
    def room(
        self, sha256: str, weight: int, *, patient: bool = False, written: bool = False
    ) -> Iterator[None]:
        """Let that file grow to `weight`, evicting what is not needed, or raise NoRoom.

        If `patient`, what was just used stays. If `written`, the disk already holds the bytes.
        """
        promise = sha256[:STEM], weight
        with self._lock:
            platform.make_private_dir(self.root)
            weights = self.weights()
            if weight > weights[promise[0]]:
                promised = weights.copy()
                for stem, size in (*self._promises, promise):
                    promised[stem] = max(promised[stem], size)
                to_write = promised.total() - weights.total() - (weight if written else 0)
                over_quota = promised.total() - self.quota
                self._evict(weights, over_quota, self._over_disk(to_write), patient)
            self._promises.append(promise)
        try:
            yield
        finally:
            with self._lock:
                self._promises.remove(promise)

    def clear_disk_for(self, size: int) -> None:
        """Let `size` more bytes be written, evicting what is not needed, or raise NoRoom."""
        if self._over_disk(size) > 0:
            with self._lock:
                self._evict(self.weights(), 0, self._over_disk(size), patient=False)

    def _over_disk(self, to_write: int) -> int:
        usage = shutil.disk_usage(self.root)
        return to_write + min(SPARE, usage.total // 10) - usage.free

    def _evict(self, weights: Counter[str], over_quota: int, over_disk: int, patient: bool) -> None:
        """Nothing goes unless enough can."""
        if (lack := max(over_quota, over_disk)) <= 0:
            return
        spare = self._spare(weights, JUST_USED if patient else 0)
        if (can_free := sum(weights[stem] for stem in spare)) < over_quota:
            raise NoRoom(f"the quota for files, {text.size(self.quota)}, is full")
        if can_free < over_disk:
            raise NoRoom("the disk is full")
        while lack > 0:
            lack -= weights[spare[0]]
            self._delete(spare.pop(0))

    def _spare(self, weights: Counter[str], unused_for: float) -> list[str]:
        """What may go, the longest unused first."""
        used, now = dict(self._store.scanned("SELECT * FROM files")), self._elapsed()
        kept = {sha256[:STEM] for sha256 in self._needed()}
        ages = {stem: now - used.get(stem, -math.inf) for stem in weights.keys() - kept}
        return sorted((s for s in ages if ages[s] >= unused_for), key=ages.__getitem__)[::-1]

    def _needed(self) -> set[str]:
        return set(self._in_use).union(*(need() for need in self.needs))

    def prune(self, seconds: float) -> None:
        with self._lock:
            weights = self.weights()
            known = {stem for (stem,) in self._store.scanned("SELECT stem FROM files")}
            for stem in weights.keys() - known:  # After a restore, their messages may yet return.
                self.touch(stem)
            for stem in self._spare(weights, seconds):
                self._delete(stem)

    def discard(self, sha256: str) -> None:
        """Delete it, unless it is needed."""
        with self._lock:
            if sha256 not in self._needed():
                self._delete(sha256[:STEM])

    def sweep(self) -> None:
        """Delete what an earlier daemon left half made."""
        for path in self.root.glob(f"{_DRAFT}*"):
            if not path.name.startswith(self._drafts):
                beneath.delete(path)

    def _delete(self, stem: str) -> None:
        mirrors = read_or_empty(self.root / f"{stem}.mirrors").split("\0")
        for path in (Path(each) for each in mirrors if Path(each).name.startswith(stem)):
            with contextlib.suppress(OSError):
                beneath.delete(path)
        for kind in (".mirrors", _OWN, "", ".d", ".part", ".data"):
            beneath.delete(self.root / f"{stem}{kind}")
        with self._store.transaction(durable=False):
            self._store.run("DELETE FROM files WHERE stem = ?", stem)


class NewFile(io.RawIOBase):
    """A new file on its way in. Its size need not be known."""

    def __init__(
        self, shelf: Shelf, path: Path, file: IO[bytes], stack: contextlib.ExitStack
    ) -> None:
        self._shelf, self._path, self._file, self._stack = shelf, path, file, stack
        self._hash, self.size = hashlib.sha256(), 0

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        size = memoryview(data).nbytes
        if self.size + size > MAX_FILE:
            raise BadInput(f"it is over the limit of {text.size(MAX_FILE)}")
        if (self.size + size) // MB > self.size // MB:
            self._shelf.clear_disk_for(size)
        self._hash.update(data)
        self.size += size
        return self._file.write(data)

    def finish(self) -> Content:
        """The file is safe from eviction until the `adding` block ends."""
        content = Content(self.sha256, self.size)
        self._file.flush()
        disk.sync(self._file.fileno())
        self._file.close()
        self._stack.enter_context(self._shelf.using(content.sha256))
        with self._shelf.room(content.sha256, content.size, written=True):
            self._shelf.keep(self._path, content)
        return content
