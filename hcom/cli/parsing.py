"""The pieces that commands are made of."""

import math
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import click

from hcom.cli.request import Request
from hcom.errors import BadUsage
from hcom.operations.dispatch import MAX_COUNT

F = TypeVar("F", bound=Callable[..., Any])

_SPAN = re.compile(r"(\d++\.?\d*+|\.\d++)([smhd]?)")
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class ShowHelp(Exception):
    """click would print help on the daemon's own stdout."""

    def __init__(self, ctx: click.Context) -> None:
        self.ctx = ctx


def _show_help(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        raise ShowHelp(ctx)


class BaseCommand(click.Command):
    """Its callback may return an exit code."""

    def __init__(self, *args: Any, json: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.add_help_option = False
        if json:
            json_option(self)
        click.help_option("-h", "--help", callback=_show_help, help="Show this help.")(self)
        self._waits = {
            name: param.flag_value
            for param in self.params
            if isinstance(param, WaitOption)
            for name in param.opts
        }

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # `--wait` takes the next word only if it is a time, so that `--wait @nova hi` works.
        end = args.index("--") if "--" in args else len(args)
        for index, word in enumerate(args[:end]):
            if word in self._waits and not (index + 1 < end and _SPAN.fullmatch(args[index + 1])):
                args[index] = f"{word}={self._waits[word]}"
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BadUsage as error:
            ctx.fail(str(error))


class CommandGroup(BaseCommand, click.Group):
    """Its own callback, which runs before a subcommand's, is not given the `Request`."""


class WaitOption(click.Option):
    """`--wait [SEC]`."""


class Seconds(click.ParamType):  # type: ignore[type-arg]
    name = "seconds"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        match = _SPAN.fullmatch(str(value))
        if not match or not math.isfinite(float(match[1])):
            self.fail(f"{value!r} is not a time. Write 30, 0.5, 10m, 1h or 7d.", param, ctx)
        return float(match[1]) * _UNIT_SECONDS[match[2]]


class EventId(click.ParamType):  # type: ignore[type-arg]
    name = "id"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        """This device's number, which is looked up for a short id."""
        from hcom.chat.short_ids import is_an_id
        from hcom.operations import history

        if not is_an_id(str(value)):
            self.fail(f"{value!r} is not an event's id, such as m-3fa9c1d or 7.", param, ctx)
        request = ctx.obj if ctx else None  # There is none while a shell completes.
        return request.call(history.number, str(value)) if isinstance(request, Request) else 0


SECONDS, EVENT_ID = Seconds(), EventId()
COUNT = click.IntRange(0, MAX_COUNT)


def command(
    name: str | None = None, cls: type[BaseCommand] = BaseCommand, **kwargs: Any
) -> Callable[[Callable[..., Any]], BaseCommand]:
    """Its function gets the `Request` first. Unless `json` is False, it takes `--json`."""
    return lambda function: click.command(name, cls, **kwargs)(click.pass_obj(function))


def subcommand(group: CommandGroup, **kwargs: Any) -> Callable[[Callable[..., Any]], BaseCommand]:
    def register(function: Callable[..., Any]) -> BaseCommand:
        group.add_command(made := command(**kwargs)(function))
        return made

    return register


def options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several as one, which the help lists in this order."""
    return lambda function: reduce(lambda made, add: add(made), reversed(decorators), function)


def wait_option(*names: str, default: int, help: str) -> Callable[[F], F]:
    return click.option(
        *names,
        cls=WaitOption,
        type=SECONDS,
        is_flag=False,
        flag_value=default,
        metavar="[SEC]",
        help=f"{help} (default {default} s)",
    )


def _note_json(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and isinstance(ctx.obj, Request):
        ctx.obj.as_json = True


def _note_name(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if isinstance(ctx.obj, Request):
        ctx.obj.caller.name = name


# `Request.report` obeys it.
json_option = click.option(
    "--json", is_flag=True, expose_value=False, callback=_note_json, help="Print JSON."
)
# It decides whom the command's operations are called as.
name_option = click.option(
    "--name",
    metavar="AGENT",
    expose_value=False,
    callback=_note_name,
    help="Act as this joined agent.",
)
