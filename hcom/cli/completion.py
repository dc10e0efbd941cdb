"""`hcom completion`: shell completion, by way of click."""

import contextlib
import os

import click
from click.shell_completion import CompletionItem, get_completion_class

from hcom import cli
from hcom.cli import parsing
from hcom.cli.request import Request
from hcom.errors import HcomError
from hcom.ipc.client import Client
from hcom.operations import agents

# For the daemon's names. The user's shell takes no key meanwhile.
PATIENCE_S = 2.0
# The scripts that click writes run `hcom` with this variable set.
VARIABLE = "_HCOM_COMPLETE"
# Parameters with these names take an agent's name.
_AGENT_PARAMETERS = frozenset({"name", "names", "address", "agents", "senders", "instance"})


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(cli.COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _with_agent_names(cli.load(cmd_name)) if cmd_name in cli.COMMANDS else None


def _with_agent_names(command: click.Command) -> click.Command:
    for param in command.params:
        if param.name in _AGENT_PARAMETERS and param.type is click.STRING:
            param.type = _AgentName("")
        elif command.name == "send" and isinstance(param, click.Argument):
            param.type = _AgentName("@")
    for each in getattr(command, "commands", {}).values():
        _with_agent_names(each)
    return command


class _AgentName(click.types.StringParamType):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names = ["all", "bigboss"] if self._prefix else []
        with contextlib.suppress(HcomError, OSError), Client(start=False) as client:
            client.patience = PATIENCE_S
            for card in client.call(agents.cards):
                names += [card.address, *((card.tag, card.role) if self._prefix else ())]
        words = sorted({self._prefix + name for name in names if name})
        return [CompletionItem(word) for word in words if word.startswith(incomplete.lower())]


def _completer(shell: str) -> "click.shell_completion.ShellComplete":
    kind = get_completion_class(shell)
    if not kind:
        raise HcomError(f"there is no completion for {shell!r}.")
    return kind(_Root(), {}, "hcom", VARIABLE)


def complete() -> None:
    """Answer a completion script."""
    print(_completer(os.environ[VARIABLE].partition("_")[0]).complete())


@parsing.command(json=False)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(request: Request, shell: str) -> None:
    """Print a script that completes commands, agents and keys.

    \b
      eval "$(hcom completion bash)"    # in ~/.bashrc; likewise for zsh
      hcom completion fish > ~/.config/fish/completions/hcom.fish
    """
    request.out(_completer(shell).source())
