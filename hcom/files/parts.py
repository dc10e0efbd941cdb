"""The parts of this subject, made and joined to the relay."""

from pathlib import Path

from hcom.config import ConfigFile
from hcom.devices.registry import Devices
from hcom.files.downloads import Downloads
from hcom.files.loans import Loans
from hcom.files.shelf import Shelf
from hcom.files.staging import Staging
from hcom.files.uploads import Parcelling, Serving
from hcom.files.whereabouts import Whereabouts
from hcom.store import Store
from relay import Node
from relay.bulk import ALLOWANCE


class Files:
    def __init__(self, home: Path, config: ConfigFile, store: Store, devices: Devices, node: Node):
        self._bulk = bulk = node.bulk
        self.shelf = shelf = Shelf(home, config, store, node.elapsed)
        self.staging = Staging(shelf)
        self.downloads = Downloads(store, devices, shelf, bulk)
        self.loans = Loans(store, devices, shelf, node.elapsed, self.downloads)
        self.serving = Serving(store, devices, shelf, self.loans)
        self.parcelling = Parcelling(store, devices, shelf, bulk)
        self.whereabouts = Whereabouts(node, devices, shelf, self.serving, self.parcelling)
        shelf.needs += self.staging.waiting, self.loans.lent, self.downloads.wanted
        bulk.transfers.source, bulk.transfers.served = self.serving.open, self.serving.served
        bulk.parked = self.whereabouts.hand_over

    def brokers(self) -> object:
        """Differs whenever a link has come or gone."""
        return self._bulk.parcels.places()

    def carries(self, sender: str, recipient: str, size: int) -> bool:
        """Whether to hold a file for an absent member, as its sender cannot park it in reach."""
        return size <= ALLOWANCE and self._bulk.parcels.lies_between(sender, recipient)

    def close(self) -> None:
        """After the relay's links, which park as they go."""
        self.downloads.close()
        self.parcelling.close()
