"""The folders in which a tool looks for a project's settings."""

from pathlib import Path

from hcom.git.checkout import Checkout, checkout_at, lineage


def folders_to_top(directory: str) -> tuple[list[Path], Checkout | None]:
    """A folder and those above it, as far as the top of the checkout that it is in, if any."""
    folders = []
    for each in lineage(directory):
        folders.append(Path(each))
        if checkout := checkout_at(each):
            return folders, checkout
    return folders, None


def settings_folders(directory: str) -> list[Path]:
    """Those whose settings may hold for an agent that works in this one."""
    checkout = folders_to_top(directory)[1]
    folders = [directory, *([checkout.top, checkout.home] if checkout else [])]
    return [*map(Path, dict.fromkeys(folders))]
