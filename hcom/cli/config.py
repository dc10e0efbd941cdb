"""`hcom config`.

It runs in its own process, so it works with no daemon and with a broken file, and it starts the
daemon only for an agent's own settings. A daemon that is running answers `hcom config KEY`.
A secret is shown whole only under `--reveal`.
"""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hcom import ipc, text
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.config import ConfigError, ConfigFile, Key, Settings, Source, control, keys, kinds
from hcom.errors import BadUsage
from hcom.names import ROOM
from hcom.operations import daemon
from relay import Broker, parse_url, read_ca

if TYPE_CHECKING:  # Reading a setting loads no operation.
    from hcom.operations.agents import OwnSettings

# A listing stays one line a key. `hcom config KEY` has the whole value.
_LISTED_WIDTH = 44


class _Command(parsing.BaseCommand):
    """Only a word that is exactly one of our options is an option, so `-p hi` can be a value."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = {
            name: not param.is_flag
            for param in self.params
            if isinstance(param, click.Option)
            for name in param.opts
        }
        options: list[str] = []
        words: list[str] = []
        remaining = iter(args)
        ctx.params["literal"] = False
        for word in remaining:
            if word == "--":
                ctx.params["literal"] = True
                words += remaining
            elif word in takes_value or (word.startswith("-") and not words):
                options.append(word)
                if takes_value.get(word):
                    if (value := next(remaining, None)) is None:
                        return super().parse_args(ctx, options)  # click says what is missing.
                    options.append(value)
            else:
                words.append(word)
        return super().parse_args(ctx, [*options, "--", *words] if words else options)


def _complete_key(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    offered = (key for key in keys.ALL if key.per_agent or not ctx.params.get("agent"))
    return [key.name for key in offered if key.name.startswith(keys.normalize(typed))]


def _complete_value(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    key = keys.BY_NAME.get(keys.normalize(ctx.params.get("name") or ""))
    choices: Sequence[str] = key.kind.choices if key else ()
    if key is keys.TERMINAL:
        from hcom.cli import config_terminal

        choices = config_terminal.names(ConfigFile(Path(ipc.home_dir())).last_good())
    return [choice for choice in choices if choice.lower().startswith(typed.lower())]


@parsing.command(cls=_Command)
@click.argument("name", metavar="[KEY]", required=False, shell_complete=_complete_key)
@click.argument("words", metavar="[VALUE]", nargs=-1, shell_complete=_complete_value)
@click.option("-i", "--instance", "agent", metavar="AGENT", help="For one agent, or `self`.")
@click.option("--info", is_flag=True, help="Explain KEY, or every key in a line.")
@click.option("--unset", is_flag=True, help="Put KEY back to its default.")
@click.option("--reveal", is_flag=True, help="Show a secret KEY whole.")
@click.option("--edit", is_flag=True, help="Open config.toml in $EDITOR, and check it on saving.")
@click.option("--reset", is_flag=True, help="Back up, then restore defaults. Stays in the group.")
@click.option("--setup", is_flag=True, help="With `terminal kitty`: allow tabs and splits.")
def config(
    request: Request,
    /,
    name: str | None,
    words: tuple[str, ...],
    agent: str | None,
    literal: bool,
    **flags: bool,
) -> None:
    """Show or change settings.

    An agent's own value wins over an HCOM_* variable, which wins over config.toml. A VALUE of - is
    read from standard input, and one after -- is taken as it is.

    \b
      hcom config                      everything, with its source
      hcom config tag dev
      hcom config claude_args "--model opus"
      hcom config terminal --info
      hcom config -i luna hints "You own the API"
    """
    if words in (("info",), ("?",)) and not literal:
        flags["info"], words = True, ()
    key = None if name is None else keys.find(name)
    action = _action(flags, key, words, agent)
    file = ConfigFile(request.home, control.guard(request.is_surely_human))
    if action == "edit":
        _edit(request, file)
    elif action == "reset":
        _reset(request, file)
    elif action == "info":
        _explain(request, file, key)
    elif key and (words or action == "unset"):
        value = None if action == "unset" else _value(request, key, words, literal)
        if agent is None:
            _set(request, file, key, value, set_up=action == "setup")
        else:
            _set_for_agent(request, agent, key, value)
    else:
        _show(request, key, agent, reveal=action == "reveal")


def _action(
    flags: dict[str, bool], key: Key[Any] | None, words: tuple[str, ...], agent: str | None
) -> str | None:
    """The one flag that was given, if it fits the arguments."""
    given = [flag for flag, on in flags.items() if on]
    if len(given) > 1:
        raise BadUsage(f"--{given[0]} and --{given[1]} cannot go together.")
    action = given[0] if given else None
    if action in ("edit", "reset") and (key or agent is not None):
        raise BadUsage(
            f"--{action} is for the whole file. For one key, use `hcom config KEY --unset`."
        )
    if action in ("unset", "reveal") and not key:
        raise BadUsage(f"--{action} needs a KEY.")
    if action in ("unset", "reveal", "info") and words:
        raise BadUsage(
            f"--{action} takes no VALUE. If it is part of the value, put quotes round it all."
        )
    if action == "setup" and not (key is keys.TERMINAL and "".join(words).startswith("kitty")):
        raise BadUsage("only kitty needs setting up: hcom config terminal kitty --setup")
    if agent is not None and key and not key.per_agent:
        allowed = ", ".join(each.name for each in keys.ALL if each.per_agent)
        raise ConfigError(f"{key.name} is the same for all agents. -i works with {allowed}.")
    return action


def _value(request: Request, key: Key[Any], words: tuple[str, ...], literal: bool) -> str | None:
    """What the user means to store, or None to unset the key."""
    if len(words) > 1:
        if key.kind not in (kinds.ARGUMENTS, kinds.VARIABLES, kinds.COMMANDS):
            raise BadUsage(f"{key.name} takes one value. Put quotes round one that has spaces.")
        return shlex.join(words)
    (word,) = words
    if literal:
        return word
    if word == "-":
        data = request.read("-", 4 * kinds.MAX_TEXT_LENGTH + 1)
        return data.decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if word.startswith("--") and " " not in word and key.kind is not kinds.ARGUMENTS:
        raise BadUsage(
            "there is no such option. To store a value that begins with --, put -- before it."
        )
    # For free text, `default` is a word like any other.
    is_text = key.kind is kinds.TEXT or key is keys.TERMINAL
    return None if word == "default" and not is_text else word


def _answer(request: Request, data: object, words: Callable[[], str]) -> None:
    """As `Request.report`, without cli_hints: scripts read this, and the file may be broken."""
    request.out_json(data) if request.as_json else request.out(text.printable(words()))


def _warn(request: Request, *lines: str) -> None:
    for line in lines:
        request.err(text.printable(line))


def _row(key: Key[Any], settings: Settings) -> str:
    value = text.one_line(key.masked(settings[key]))
    if len(value) > _LISTED_WIDTH:
        value = f"{value[: _LISTED_WIDTH - 3]}..."
    value = f'"{value}"' if " " in value or not value else value
    return f"{key.variable:<30} {value:<30} [{settings.source(key)}]"


def _agent_settings(request: Request, found: "OwnSettings") -> Settings:
    # An agent keeps the tag that it joined with, so the device's tag says nothing about it.
    return request.caller.settings.overlay({}, {"tag": ""} | found.values)


def _show(request: Request, key: Key[Any] | None, agent: str | None, *, reveal: bool) -> None:
    settings, listed, heading = request.caller.settings, keys.ALL, {}
    if agent is not None:
        from hcom.operations import agents

        found = request.call(agents.settings, agent)
        settings, heading = _agent_settings(request, found), {"name": found.name}
        listed = tuple(each for each in listed if each.per_agent)
    if key:
        value = (key.masked if key.secret and not reveal else key.format)(settings[key])
        _answer(request, heading | {key.variable: value}, lambda: value)
        if key.secret and value and not reveal:
            _warn(request, "Add --reveal to see it whole.")
        return
    data = heading | {each.variable: each.masked(settings[each]) for each in listed}
    rows = [*heading.values(), *(_row(each, settings) for each in listed)]
    _answer(request, data, lambda: "\n".join(rows))
    _warn(request, *settings.warnings, *filter(None, [settings.relay_conflict(request.caller.env)]))


def _explain(request: Request, file: ConfigFile, key: Key[Any] | None) -> None:
    from hcom.config import describe

    if key is None:
        summaries = {each.name: each.summary for each in keys.ALL}
        _answer(request, summaries, lambda: text.table([("KEY", "FOR"), *summaries.items()]))
        return
    facts = {label: fact.replace("`", "") for label, fact in describe.facts(key).items()}
    try:
        settings = request.caller.settings
        facts["Now"] = f"{key.masked(settings[key]) or 'none'} [{settings.source(key)}]"
    except ConfigError as error:
        _warn(request, str(error))
    data: dict[str, object] = {"key": key.name, "summary": key.summary, "details": key.details}
    data |= {label.lower().replace(" ", "_"): fact for label, fact in facts.items()}
    lines = [key.name, describe.purpose(key, 80), ""]
    lines += [f"  {label:<12} {fact}" for label, fact in facts.items()]
    if key is keys.TERMINAL:
        from hcom.cli import config_terminal

        data["presets"], listing = config_terminal.listing(file.last_good(), os.environ)
        lines += ["", listing]
    _answer(request, data, lambda: "\n".join(lines))


def _set(
    request: Request, file: ConfigFile, key: Key[Any], raw: str | None, *, set_up: bool
) -> None:
    before, notes = file.last_good(), []
    if set_up and not request.is_surely_human():  # It writes kitty's own settings first.
        raise control.refusal(key)
    if raw and key is keys.RELAY_CA:
        raw = os.path.abspath(os.path.expanduser(raw))
        read_ca(raw)
    if raw and key in (keys.RELAY_CERT, keys.RELAY_KEY):
        raw = os.path.abspath(os.path.expanduser(raw))
        if not os.path.isfile(raw):
            raise ConfigError(f"there is no file {raw}. Nothing was changed.")
    if raw and key is keys.TERMINAL:
        from hcom.cli import config_terminal

        notes = config_terminal.prepare(file, raw, os.environ, set_up=set_up)
    if raw and key in (keys.RELAY, keys.RELAY_TOKEN):
        urls, password = before[keys.RELAY], before[keys.RELAY_TOKEN]
        urls, password = (key.parse(raw), password) if key is keys.RELAY else (urls, raw)
        if urls:  # Refuses a password that would cross a network in clear.
            Broker(urls, password=password).addresses()
    if raw and key in (keys.SENDER_NAME, keys.TAG):
        _check_address(request, key, raw.strip().lower())
    file.update({key: raw})
    running = bool(request.call_if_running(daemon.reload))
    after = file.load()
    notes += _new_host_notes(before, after)
    if key is keys.RELAY_ENABLED and after[key]:
        notes += _enabled_notes(after, running=running)
    if key is keys.RELAY_TOKEN and _hosts_broker(request):
        notes.append("Members log in to this device's broker by key. A password is for pairing.")
    shadows = [name for name in key.variables if not key.is_unset(request.caller.env.get(name))]
    if shadows and not key.file_only:
        notes.append(f"In this shell {shadows[-1]} overrides it.")
    _report_change(request, key, after, {})
    _warn(request, *notes)


def _check_address(request: Request, key: Key[Any], name: str) -> None:
    from hcom.operations import agents

    if name == ROOM:  # Not the key's own check, which would refuse a whole stored file.
        raise ConfigError(f"@{ROOM} already means your room. Nothing was changed.")
    others = request.call_if_running(agents.cards) if key is keys.SENDER_NAME else None
    if any(card.name.partition(":")[0] in (name, f"{card.tag}-{name}") for card in others or ()):
        raise ConfigError(f"{name!r} is an agent's name. Nothing was changed.")


def _set_for_agent(request: Request, agent: str, key: Key[Any], raw: str | None) -> None:
    from hcom.operations import agents

    value = key.format(key.parse(raw)) if raw and not key.is_unset(raw) else None
    found = request.call(agents.set_setting, agent, key.name, value)
    _report_change(request, key, _agent_settings(request, found), {"name": found.name})


def _report_change(
    request: Request, key: Key[Any], settings: Settings, heading: dict[str, str]
) -> None:
    value, source = key.masked(settings[key]), settings.source(key)
    whose = "".join(f"{name}: " for name in heading.values())
    origin = "" if source in (Source.TOML, Source.AGENT) else f" [{source}]"
    shown = text.one_line(value) or '""'
    _answer(
        request, heading | {key.variable: value}, lambda: f"{whose}{key.name} = {shown}{origin}"
    )


def _new_host_notes(before: Settings, after: Settings) -> list[str]:
    notes = []
    old, new = ({parse_url(url).host for url in s[keys.RELAY]} for s in (before, after))
    if hosts := ", ".join(sorted(new - old)):
        if after[keys.RELAY_TOKEN]:
            notes.append(
                f"The saved user name ({after[keys.RELAY_USERNAME]}) and password are used at "
                f"{hosts}. To change them, set relay_username and relay_token."
            )
        if after[keys.RELAY_CA]:
            notes.append(
                f"The saved CA ({after[keys.RELAY_CA]}) is used at {hosts}. "
                "For the public authorities, run `hcom config relay_ca --unset`."
            )
    return notes


def _enabled_notes(settings: Settings, *, running: bool) -> list[str]:
    if not settings[keys.RELAY] or settings[keys.RELAY_ID] == "":
        return [
            "This device is in no group yet. Run `hcom relay new` to make one, "
            "or `hcom relay join TOKEN` to join one."
        ]
    return [] if running else ["It connects once the daemon runs: `hcom daemon start`."]


def _hosts_broker(request: Request) -> bool:
    from hcom.operations import relay

    report = request.call_if_running(relay.status)
    return bool(report and report.hosts_broker)


def _reset(request: Request, file: ConfigFile) -> None:
    backups = [text.repaired(str(path)) for path in file.reset()]
    request.call_if_running(daemon.reload)
    lines = ["Settings are back to their defaults."]
    if file.load()[keys.RELAY_ID]:
        lines.append("This device is still in its group; `hcom relay leave` takes it out.")
    lines += [f"The old ones are in {path}" for path in backups]
    _answer(request, {"backups": backups}, lambda: "\n".join(lines))


def _edit(request: Request, file: ConfigFile) -> None:
    from hcom.cli.config_editor import edit

    before = file.last_good()
    settings, changed = edit(request, file)
    request.call_if_running(daemon.reload)
    data = {"path": text.repaired(str(file.path)), "changed": changed}
    _answer(request, data, lambda: f"Saved {file.path}" if changed else "Nothing changed.")
    _warn(request, *settings.warnings, *_new_host_notes(before, settings))
