"""The subjects, as operations see them. Nothing below this layer, and no front end, uses it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from hcom.agents.registry import SETTINGS, Agents
from hcom.board.parts import Board
from hcom.chat.archives import Archives
from hcom.chat.bots import Bots
from hcom.chat.crossings import Crossings
from hcom.chat.deliveries import Deliveries
from hcom.chat.file_mail import FileMail
from hcom.chat.history import History
from hcom.chat.letters import Letters
from hcom.chat.lookouts import Lookouts
from hcom.chat.mail import Mail
from hcom.chat.sending import Chat
from hcom.chat.subscriptions import Subscriptions
from hcom.chat.triggers import Triggers
from hcom.config import ConfigFile, Settings, keys
from hcom.devices.calls import Calls
from hcom.devices.group import Group
from hcom.devices.registry import Devices
from hcom.devices.remote_control import RemoteControl
from hcom.devices.replication import Replication
from hcom.devices.uplink import Uplink
from hcom.eventlog.log import EventLog
from hcom.files.parts import Files
from hcom.metering.meter import Meter
from hcom.metering.summaries import UsageSummaries
from hcom.moves.parts import Moves
from hcom.notifications.causes import Causes
from hcom.notifications.notifier import Notifier
from hcom.platform.waiting import Shutdown
from hcom.sessions.attachments import AgentFiles
from hcom.sessions.callers import Callers
from hcom.sessions.handover import Handover
from hcom.sessions.hooks import Hooks
from hcom.sessions.registry import Sessions
from hcom.sessions.ties import Ties
from hcom.steering.approvals import Approvals
from hcom.steering.interrupts import Interrupts
from hcom.steering.requests import Requests
from hcom.store import Store
from hcom.store.signals import attempted

# Announced when config.toml has changed.
CONFIG = "config"


@dataclass
class Hub:
    home: Path
    config: ConfigFile
    store: Store
    events: EventLog
    devices: Devices
    replication: Replication
    uplink: Uplink
    group: Group
    remote_control: RemoteControl
    agents: Agents
    letters: Letters
    deliveries: Deliveries
    mail: Mail
    chat: Chat
    history: History
    archives: Archives
    subscriptions: Subscriptions
    board: Board
    sessions: Sessions
    callers: Callers
    ties: Ties
    handover: Handover
    hooks: Hooks
    calls: Calls
    notifier: Notifier
    causes: Causes
    bots: Bots
    crossings: Crossings
    lookouts: Lookouts
    triggers: Triggers
    requests: Requests
    approvals: Approvals
    interrupts: Interrupts
    files: Files
    agent_files: AgentFiles
    file_mail: FileMail
    moves: Moves
    meter: Meter
    usage: UsageSummaries
    shutdown: Shutdown
    started: float = field(default_factory=time.time)
    # The config as it was last noticed.
    settings: Settings | None = None

    def notice_config(self) -> None:
        """Costs a `stat` if it has not changed. What is slow is left to the background thread."""
        if (settings := self.config.last_good()) is not self.settings:
            self.settings = settings
            self.agents.rename_human(settings[keys.SENDER_NAME])
            self.store.announce(CONFIG, SETTINGS)

    def hide_where(self, is_hidden: Callable[[str], bool]) -> None:
        """Once folders are off or kept back: for all that remembers one, except live agents."""
        self.triggers.hide_where(is_hidden)
        self.agents.hide_stopped_where(is_hidden)

    def close(self) -> None:
        self.notifier.outlets.errands.close()
        self.history.index.close()
        self.board.follower.close()
        self.board.sharing.close()
        attempted(self.mail.receipts.flush)
        self.uplink.close()
        self.files.close()
        self.store.close()
