"""Copying attachments out to a folder that the user chose. Nothing there is ever replaced."""

import contextlib
import shutil
from pathlib import Path

from hcom.files import folders, labels
from hcom.files.records import Attachment
from hcom.files.shelf import MB, Shelf
from hcom.platform import beneath


def save(shelf: Shelf, attachment: Attachment, folder: Path) -> Path:
    """Under its name made harmless, with a number if that is taken in any case."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = {labels.folded(each.name) for each in folder.iterdir()}
    names = labels.variants(labels.visible(attachment.name))
    while True:
        path = folder / next(each for each in names if labels.folded(each) not in taken)
        with contextlib.suppress(FileExistsError):  # It was made just now, by someone else.
            _copy(shelf.data(attachment.sha256), path, attachment.folder)
            return path


def _copy(data: Path, path: Path, is_folder: bool) -> None:
    with data.open("rb") as source, contextlib.ExitStack() as undo:
        if is_folder:
            path.mkdir()
            undo.callback(beneath.delete, path)
            folders.unpack(source, path)
        else:
            with path.open("xb") as out:
                undo.callback(beneath.delete, path)
                shutil.copyfileobj(source, out, MB)
        undo.pop_all()
