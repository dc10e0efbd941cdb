"""Starting, stopping and reading agents on another device, if that device allows it.

A request takes two round trips, all of them signed events:

    ask (in every device's history) -> offer, with a nonce -> go, with that nonce -> done

The target keeps the nonce in memory only, for a few seconds by its own uptime, and takes it once.
So a command runs at most once, and never late: an ask that comes after an outage finds nobody
waiting to say go, and a late or replayed go finds no nonce.
"""

import logging
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from hcom import platform, plugins, text
from hcom.config import ConfigFile, keys
from hcom.devices.group import Group
from hcom.devices.registry import Devices
from hcom.devices.uplink import Uplink
from hcom.errors import HcomError
from hcom.eventlog.log import EventLog, StoredEvent
from hcom.eventlog.records import HERE, MAX_TEXT, Act, Actor, Body, Short
from hcom.ipc.caller import Caller
from hcom.store import Store
from hcom.store.signals import Signal

COMMANDS = frozenset({"stop", "kill", "transcript", "open", "resume", "fork", *plugins.TOOLS})
# Seconds. An offer lapses well before the asker stops waiting, so "no answer" is final.
OFFER_LASTS = 10.0
OFFER_PATIENCE = 10.0
RUN_LIMIT = 120.0
MAX_OPEN = 32

log = logging.getLogger(__name__)


Argv = Annotated[tuple[Annotated[str, Meta(max_length=64 * 1024)], ...], Meta(max_length=256)]


class ControlRequest(Act, kw_only=True):
    kind = "control"

    device: Short
    # Only the command's name. Its arguments, such as a prompt, follow once it is allowed.
    argv: Argv


class ControlStep(Body, kw_only=True):
    kind = "control-step"

    device: Short  # Whom it is for.
    ask: bytes
    stage: Literal["offer", "go", "done"]
    nonce: bytes = b""
    arguments: Argv = ()
    code: int = 0
    out: Annotated[str, Meta(max_length=MAX_TEXT)] = ""
    err: Annotated[str, Meta(max_length=MAX_TEXT)] = ""


class _Offer(NamedTuple):
    argv: Sequence[str]
    ends: float


@dataclass(eq=False)
class RemoteControl:
    _home: Path
    _config: ConfigFile
    _store: Store
    _events: EventLog
    _devices: Devices
    _uplink: Uplink
    _group: Group
    _elapsed: Callable[[], float]  # It counts sleep, and no step of the wall clock.

    def __post_init__(self) -> None:
        self._offers: dict[tuple[str, bytes, bytes], _Offer] = {}
        self._heard: dict[tuple[str, bytes], ControlStep | None] = {}
        # A command is about to run here for another device. If recording that fails, it won't run.
        self.running: Signal[[str]] = Signal(essential=True)

    def run(self, caller: Caller, by: Actor, device: str, argv: Sequence[str]) -> ControlStep:
        """Run `hcom ARGV` there, and return its outcome. Raises HcomError if it did not run."""
        member = self._group.member(device)
        target, name = member.fingerprint, member.name
        if not member.online:
            raise HcomError(f"{self._uplink.why_away(name)}. Nothing was asked of {name}.")
        uid = caller.derived_id(target)
        if self._events.find(HERE, uid):
            raise HcomError(f"the daemon restarted in mid-request. Check on {name} if it ran.")
        key = target, uid
        words = tuple(map(text.repaired, argv))

        def exchange(ours: Body, seconds: float) -> ControlStep | None:
            self._heard[key] = None
            self._events.emit(ours, uid=uid if isinstance(ours, ControlRequest) else None)
            deadline = time.monotonic() + seconds
            return self._store.wait(caller.waiter, [key], lambda: self._heard[key], deadline)

        try:
            ask = ControlRequest(ts=time.time(), by=by, device=target, argv=words[:1])
            step = exchange(ask, OFFER_PATIENCE)
            if not step:
                raise HcomError(f"{name} did not answer. Nothing ran there, and nothing will.")
            if step.stage == "offer":
                go = ControlStep(
                    device=target, ask=uid, stage="go", nonce=step.nonce, arguments=words[1:]
                )
                step = exchange(go, OFFER_LASTS + RUN_LIMIT + OFFER_PATIENCE)
            if not step:
                raise HcomError(f"{name} fell silent. It may have run, but will not run later.")
            return step
        finally:
            self._heard.pop(key, None)

    def _for_us(self, entry: StoredEvent, device: str) -> bool:
        return entry.origin in self._devices.members and device == self._devices.own_fingerprint

    def on_request(self, entry: StoredEvent, ask: ControlRequest) -> None:
        if not self._for_us(entry, ask.device):
            return
        now = self._elapsed()
        self._offers = {key: each for key, each in self._offers.items() if now <= each.ends}
        if refusal := self._refusal(ask.argv):
            self._answer(entry.origin, entry.uid, 1, "", f"hcom: {refusal}\n")
        elif len(self._offers) < MAX_OPEN:
            nonce = os.urandom(16)
            self._offers[entry.origin, entry.uid, nonce] = _Offer(ask.argv, now + OFFER_LASTS)
            self._events.emit(
                ControlStep(device=entry.origin, ask=entry.uid, stage="offer", nonce=nonce)
            )

    def _refusal(self, argv: Sequence[str]) -> str:
        try:
            allowed = self._config.load()[keys.RELAY_CONTROL] == 3
        except HcomError:
            allowed = False
        if not allowed:
            return (
                f"{self._devices.own_name} does not allow remote control. "
                "To allow it, run `hcom config relay_control true` there."
            )
        if not argv or argv[0] not in COMMANDS:
            return "that command cannot be run from another device."
        return ""

    def on_step(self, entry: StoredEvent, step: ControlStep) -> None:
        if not self._for_us(entry, step.device):
            return
        key = entry.origin, step.ask
        if step.stage != "go":
            if key in self._heard:
                self._heard[key] = step
                self._store.announce(key)
            return
        offer = self._offers.pop((*key, step.nonce), None)
        if not offer or self._elapsed() > offer.ends or self._refusal(offer.argv):
            self._answer(*key, 1, "", "hcom: the request came too late to run. Try again.\n")
            return
        worker = threading.Thread(
            target=self._execute, args=(*key, [*offer.argv, *step.arguments]), daemon=True
        )
        self._store.after_commit(worker.start)

    def _execute(self, asker: str, ask: bytes, argv: list[str]) -> None:
        log.info("running %s for %s", argv[0], asker)
        try:
            why = f"hcom {shlex.join(argv)}, for {self._devices.name(asker)}"
            self.running.send(why)
            done = subprocess.run(
                platform.python_module("hcom", *argv),
                env=os.environ | {"HCOM_DIR": str(self._home)},
                cwd=Path.home(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=RUN_LIMIT,
            )
            code, out, err = done.returncode, done.stdout, done.stderr[-MAX_TEXT:]
        except (OSError, ValueError, subprocess.SubprocessError, HcomError) as error:
            code, out, err = 1, "", f"hcom: it failed there ({type(error).__name__}).\n"
        if len(out) > MAX_TEXT:
            code, out, err = 1, "", "hcom: the output is over 1 MiB. Ask for a smaller range.\n"
        try:
            self._answer(asker, ask, code, out, err)
        except HcomError as error:
            log.warning("cannot answer: %s", error)

    def _answer(self, asker: str, ask: bytes, code: int, out: str, err: str) -> None:
        self._events.emit(
            ControlStep(device=asker, ask=ask, stage="done", code=code, out=out, err=err)
        )
