"""The parts of the service layer, wired together."""

import math
import socket
import threading
import time
from pathlib import Path

from hcom.board.hooks import BoardHooks
from hcom.board.hub import Board
from hcom.config import ConfigFile, Settings, keys
from hcom.service.agents import Agents
from hcom.service.archives import Archives
from hcom.service.chat import Chat
from hcom.service.control import Control
from hcom.service.devices import Devices
from hcom.service.directory import Directory
from hcom.service.events import EventLog
from hcom.service.group import Group
from hcom.service.handover import Handover
from hcom.service.history import History
from hcom.service.hooks import Hooks
from hcom.service.keeper import Keeper
from hcom.service.letters import Letters
from hcom.service.mail import Mail
from hcom.service.mesh import Mesh
from hcom.service.requests import Requests
from hcom.service.sessions import Sessions
from hcom.service.subscriptions import Subscriptions
from hcom.service.uplink import Uplink
from hcom.store import Store

TIDY_EVERY_S = 3600.0


class Shutdown:
    """A request to stop the daemon. Safe to make from a signal handler."""

    def __init__(self) -> None:
        self.requested = False
        # Whether waiting clients should give up, rather than start the next daemon.
        self.final = False
        self.bell, self._clapper = socket.socketpair()

    def request(self, *, final: bool) -> None:
        self.final |= final
        self.requested = True
        self._clapper.send(b"!")


class Service:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.started = time.time()
        self.shutdown = Shutdown()
        self.config = ConfigFile(home)
        self.store = store = Store(home)
        self.events = events = EventLog(store)
        self.devices = devices = Devices(store)
        self.agents = agents = Agents(store, events, devices)
        self.directory = Directory(agents, devices)
        self.letters = letters = Letters(store, events, devices, agents)
        self.mail = Mail(store, events, devices, agents, letters)
        self.chat = Chat(store, events, devices, agents, letters)
        self.history = History(store, events, devices, agents, letters)
        self.archives = Archives(store, self.history)
        self.requests = Requests(store, events, devices, agents, self.mail)
        self.subscriptions = Subscriptions(store, agents, self.history, self.mail)
        events.observers.append(self.subscriptions.observe)
        self.mesh = Mesh(home, store, events, devices, agents, self.mail)
        self.uplink = Uplink(home, self.config, store, self.mesh)
        self.group = Group(home, self.config, store, self.mesh, self.uplink)
        devices.ask_link = self.uplink.problem
        self.control = Control(home, self.config, store, events, devices, agents, self.group)
        self.board = Board(self)
        self.sessions = sessions = Sessions(home, self.config, store, agents)
        self.handover = Handover(store, events, agents, self.mail, sessions)
        self.hooks = Hooks(store, self.chat, self.mail, sessions, self.handover)
        BoardHooks(self)
        self._keeper = Keeper(store, sessions, self.handover, self.hooks)
        self._settings: Settings | None = None
        self._tidied = -math.inf

    def start(self) -> None:
        self.events.apply_set_aside()
        self.sessions.start()
        self._keeper.start()
        self.mesh.start()
        self.refresh(background=bool(self.mesh.node.relay_id))

    def refresh(self, *, background: bool = False) -> None:
        """Act on the config file if it has changed. Costs one `stat` if it has not."""
        settings = self.config.last_good()
        if settings is not self._settings:
            self._settings = settings
            self.agents.rename_human(settings[keys.SENDER_NAME])
            if background:  # No first command waits for a broker to start.
                threading.Thread(target=self.uplink.apply, daemon=True).start()
            else:
                self.uplink.apply()

    def tidy(self) -> None:
        """Index for searches and, now and then, let go of what has passed `retention_days`."""
        self.history.index.tidy(self.history.newest_id())
        if self.mesh.node.relay_id and time.monotonic() - self._tidied > TIDY_EVERY_S:
            self._tidied = time.monotonic()
            self.mesh.expire(self.config.load()[keys.RETENTION_DAYS])

    def close(self) -> None:
        self._keeper.close()
        self.history.index.close()
        self.board.close()
        self.uplink.close()
        self.store.close()
