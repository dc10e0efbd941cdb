"""The checks behind `hcom doctor`. Each failure comes with its fix, and nothing is changed.

They run in the caller's process, so that they still work when the daemon cannot start.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import msgspec

from hcom import plugins, store, text, tools
from hcom.config import ConfigFile, keys
from hcom.devices import advice
from hcom.devices.brokers import BrokerCheck, BrokerStep
from hcom.errors import HcomError, NotAnswering
from hcom.ipc import hook
from hcom.ipc.client import Client
from hcom.operations import agents, brokers, daemon, notifications, relay
from hcom.platform.files import is_private, privacy_command
from hcom.platform.home import KEYS_FILE
from hcom.platform.installation import hcom_path
from hcom.platform.network import hosting_advice
from hcom.platform.programs import find_program
from hcom.sessions.records import UNWAKEABLE
from hcom.tools import versions
from hcom.tools.installing import InstallScope
from hcom.tools.tool import Tool
from relay.errors import Remedy

LOW_DISK_BYTES = 50 * 1024 * 1024
RECENT_S = 24 * 3600
PATIENCE_S = 8.0
FEATURES = "QoS 1, retained messages, large packets"


class Finding(msgspec.Struct, frozen=True):
    check: str
    state: Literal["ok", "warn", "fail"]
    detail: str
    fix: str = ""


def examine(home: Path, client: Client) -> Iterator[Finding]:
    settings = None
    try:
        settings = ConfigFile(home).load()
        for key in keys.ALL:
            settings.overlay(os.environ)[key]
        yield Finding("config", "ok", str(home / "config.toml"))
        for warning in settings.warnings:
            yield Finding("config", "warn", warning, "hcom config --edit")
    except HcomError as error:
        yield Finding("config", "fail", str(error), "hcom config --edit")
    yield from _modes(home)  # First, because a daemon that starts tightens the folder.
    running = False
    try:
        found = client.call(daemon.status)
        health = Finding("daemon", "ok", f"process {found.pid}, hcom {found.version}")
        running = True
    except NotAnswering:
        health = Finding("daemon", "fail", "it does not answer", daemon.way_to_end(home))
    except HcomError as error:
        health = Finding("daemon", "fail", str(error), f"see {home / 'daemon.log'}")
    yield health
    yield from _store(home)
    yield from _executable()
    with ThreadPoolExecutor() as pool:
        programs = [tool for tool in tools.every() if tool.has_program]
        for findings in pool.map(lambda tool: list(_tool(tool)), programs):
            yield from findings
    for why in plugins.refused.values():
        yield Finding("added tool", "warn", text.one_line(why), "update or uninstall that package")
    yield from _hook_failure(home)
    if running and settings:
        for card in client.call(agents.cards):
            if card.local and (why := card.status_detail.partition(UNWAKEABLE)[2]):
                yield Finding(card.name, "warn", "mail does not wake it", why)
        for outlet in client.call(notifications.outlets):
            state: Literal["ok", "warn"] = "warn" if outlet.problem else "ok"
            yield Finding(outlet.name, state, outlet.problem or outlet.detail, outlet.fix)
        yield from _relay(client)


def _modes(home: Path) -> Iterator[Finding]:
    if not os.access(home, os.X_OK):
        return
    secret = (home / name for name in ("config.toml", KEYS_FILE, "store.db"))
    loose = [path for path in (home, *secret) if path.exists() and not is_private(path)]
    for path in loose:
        yield Finding("file modes", "fail", f"other users may read {path}", privacy_command(path))
    if not loose:
        yield Finding("file modes", "ok", "private")


def _store(home: Path) -> Iterator[Finding]:
    path = home / store.FILE_NAME
    if not os.path.exists(path):  # Or is out of reach, which the daemon's check reports.
        return
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as db:
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        fix = f"hcom daemon stop, then restore {path} from a backup, or move it aside and rejoin"
        yield Finding("store", "fail", verdict, fix)
    elif (free := shutil.disk_usage(home).free) < LOW_DISK_BYTES:
        yield Finding(
            "store", "fail", f"only {free // 1024} KiB of disk is free", "free some space"
        )
    else:
        yield Finding("store", "ok", f"sound, {path.stat().st_size / 1e6:.1f} MB")


def _executable() -> Iterator[Finding]:
    try:
        path = Path(hcom_path())
    except HcomError as error:
        yield Finding("executable", "fail", str(error), "install hcom as the README says")
        return
    on_path = find_program("hcom")
    if not on_path or not path.samefile(on_path):
        detail = f"`hcom` on PATH is {on_path or 'missing'}, and this is {path}"
        yield Finding("executable", "warn", detail, f"put {path.parent} first on PATH")
    elif b"\nimport re\n" in path.read_bytes():
        fix = "upgrade pip, then run `hcom update`"
        yield Finding("executable", "warn", "an old pip made a launcher that costs 6 ms a run", fix)
    else:
        yield Finding("executable", "ok", str(path))


def _tool(tool: Tool) -> Iterator[Finding]:
    if not (program := find_program(tool.name)):
        yield Finding(tool.name, "ok", "not installed")
        return
    if (said := versions.ask(program, os.environ)) is None:
        yield Finding(tool.name, "fail", f"{program} --version fails", tool.install_hint)
    elif why := versions.complaint(tool, said):
        yield Finding(tool.name, "fail", why, tool.install_hint)
    else:
        yield Finding(tool.name, "ok", text.one_line(said)[:80])
    if tool.has("installing"):
        yield from _hooks(tool)


def _hook_failure(home: Path) -> Iterator[Finding]:
    """A hook never disturbs its tool, so this is where a change inside that tool shows."""
    log = home / hook.LOG_FILE
    with suppress(OSError, IndexError):
        if time.time() - log.stat().st_mtime < RECENT_S:
            last = text.one_line(log.read_text("utf-8", "replace").splitlines()[-1])[:300]
            yield Finding(
                "hook failures", "warn", last, f"see {log}; delete it once that is dealt with"
            )


def _hooks(tool: Tool) -> Iterator[Finding]:
    check, add = f"{tool.name} hooks", f"hcom hooks add {tool.name}"
    try:
        states = {
            patch.state()
            for patch in tool.installing.patches(InstallScope(None, os.environ, hcom_path()))
        }
    except HcomError as error:
        yield Finding(check, "fail", str(error), "correct that file")
        return
    if fix := tool.waking.fix(os.environ):
        yield Finding(f"{tool.name} waking", "warn", "mail cannot wake it in a terminal", fix)
    if why := tool.installing.obstacle(os.environ, Path()):
        yield Finding(check, "fail", "turned off", why)
    elif states == {"absent"} and tool.installing.needed_to_launch:
        yield Finding(check, "warn", "not added, so hcom cannot launch it", add)
    elif states == {"absent"}:
        yield Finding(check, "ok", "not added; agents that hcom launches need none")
    elif states == {"installed"}:
        yield Finding(check, "ok", "added")
    else:
        yield Finding(check, "fail", "outdated or incomplete", add)


def _broker_fix(check: BrokerCheck) -> str:
    if check.failed is BrokerStep.FEATURES:
        return advice.ADVICE[Remedy.CHANGE_BROKER]
    if check.ssh:
        return f"put SSH right as that says, or run `hcom doctor` on {check.host or 'that machine'}"
    if check.host:
        return f"run `hcom doctor` on {check.host}, once it is awake and on this network"
    if check.failed in (BrokerStep.LOOKUP, BrokerStep.TCP):
        return "put that right, or add another broker with `hcom relay brokers add`"
    return "correct its URL or login with `hcom relay brokers add`, or `hcom config`"


def _other_broker(check: BrokerCheck, online: set[str]) -> Finding:
    name = f"relay broker {check.host or check.url}"
    if not check.failed:
        return Finding(name, "ok", check.url)
    unreached = check.failed in (BrokerStep.LOOKUP, BrokerStep.TCP)
    if unreached and check.host in online and not check.ssh:
        return Finding(name, "ok", f"out of reach from here; {check.host} is online another way")
    fix = _broker_fix(check) if check.host else "put it right, or `hcom relay brokers remove` it"
    return Finding(name, "warn", check.why, fix)


def _steps(check: BrokerCheck) -> Iterator[Finding]:
    for step in BrokerStep:
        last = step is BrokerStep.FEATURES
        if step is check.failed:
            yield Finding(f"relay {step}", "fail", check.why, _broker_fix(check))
            return
        where = f"one of {check.url}" if ", " in check.url else check.url
        detail = "not used" if step is BrokerStep.TLS and not check.tls else where
        yield Finding(f"relay {step}", "ok", FEATURES if last else detail)


def _relay(client: Client) -> Iterator[Finding]:
    report = client.call(relay.status, PATIENCE_S / 4)
    if report.store_lost:
        yield Finding("relay", "fail", report.reason, "bring another member online")
        return
    if report.reason == advice.REMOVED:
        yield Finding("relay", "fail", report.reason, "hcom relay leave")
        return
    if report.joining and report.joining.refusal:
        yield Finding("relay join", "fail", report.joining.refusal, "hcom relay join TOKEN")
    elif report.joining:
        fix = "bring the device that made the token online"
        yield Finding("relay join", "warn", "the inviting device has not answered", fix)
    for peer in report.devices:
        together = f"have this device and {peer.name} online together"
        fix = together if report.enabled else "hcom relay on"
        yield from (Finding("relay mail", "warn", note, fix) for note in peer.hold_ups)
    if not report.relay_id or not report.enabled:
        yield Finding("relay", "fail" if report.enabled else "ok", report.reason)
        return
    checks = client.call(brokers.check, PATIENCE_S)
    # A device that only stands in for the others shows nothing by reaching its own broker.
    checks.sort(key=lambda each: (each.host == report.device and not report.connected, each.why))
    if checks:
        yield from _steps(checks[0])
    online = {peer.name for peer in report.devices if peer.online}
    yield from (_other_broker(each, online) for each in checks[1:])
    if report.devices and not report.connected:
        yield Finding("relay group", "warn", "no member is reached", advice.MISSED_A_CHANGE)
    if report.hosting_problem:
        state: Literal["warn", "fail"] = "fail" if report.host_mode == "on" else "warn"
        yield Finding("relay hosting", state, report.hosting_problem, "or `hcom relay host off`")
    if checks and checks[0].failed not in (None, BrokerStep.FEATURES):
        return
    if not report.connected:
        yield Finding("relay link", "fail", report.reason, "see `hcom relay status`")
        return
    unreached = report.hosts_broker and not any(peer.online for peer in report.devices)
    if unreached and (fix := hosting_advice()):
        yield Finding("relay hosting", "warn", "no other device reaches this one's broker", fix)
    times = client.call(relay.round_trips, PATIENCE_S / 2)
    if not (report.devices or report.joining):
        fix = "`hcom relay invite`; or if it had others, `hcom relay leave` and join them again"
        yield Finding("relay group", "warn", "this device is alone in its group", fix)
    for peer in report.devices:
        if peer.name in times:
            answer = f"answered in {times[peer.name] * 1e3:.0f} ms"
            way = f", by {peer.path}" if peer.path else ""
            yield Finding(f"relay {peer.name}", "ok", answer + way)
        elif peer.version_gap:
            gap, _, fix = peer.version_gap.partition(": ")
            yield Finding(f"relay {peer.name}", "fail", gap, fix)
        else:
            fix = f"wake it and run `hcom doctor` there, or `hcom relay remove {peer.name}`"
            behind = text.plural(peer.backlog, "event")
            yield Finding(f"relay {peer.name}", "warn", f"no answer; {behind} behind", fix)
