"""The parts of this subject, as operations see them."""

from dataclasses import dataclass

from hcom.files.loans import Loans
from hcom.files.shelf import Shelf
from hcom.files.staging import Staging


@dataclass(frozen=True)
class Files:
    shelf: Shelf
    staging: Staging
    loans: Loans
