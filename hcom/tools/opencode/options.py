"""What the plugin needs to know of OpenCode's command line, which it cannot see itself."""

import msgspec

from hcom.tools.arguments import Arguments, Syntax

_FLAGS = "--auto --continue --fork --mdns --mini --no-replay --print-logs --pure --thinking"
SYNTAX = Syntax(
    flags=frozenset([*_FLAGS.split(), "--cloud-fork"]),
    lists=("--cors",),
    repeatable=("--cors",),
    aliases={"-m": "--model", "-c": "--continue", "-s": "--session"}
    | dict.fromkeys(("--yolo", "--dangerously-skip-permissions"), "--auto"),
    subjects=lambda option: [option.name] * (option.name in ("--auto", "--agent")),
)


class PluginOptions(msgspec.Struct, omit_defaults=True, rename="camel"):
    agent: str = ""
    model: str = ""
    variant: str = ""
    session: str = ""
    latest: bool = False
    fork: bool = False
    auto: bool = False
    # `opencode run`, which ends with its turn.
    one_shot: bool = False
    # Kilo's main thread then opens the project too, but only to make the worktree.
    worktree: bool = False
    # Only in a launch.
    headless: bool = False
    prompt: str = ""
    # A file with the rest of the prompt, which the plugin deletes.
    piped: str = ""


def wanted(arguments: Arguments) -> PluginOptions:
    return PluginOptions(
        agent=arguments.value("--agent"),
        model=arguments.value("--model"),
        variant=arguments.value("--variant"),
        session=arguments.value("--session"),
        latest=arguments.has("--continue"),
        fork=arguments.has("--fork"),
        auto=arguments.has("--auto") and arguments.value("--auto") in ("", "true"),
        one_shot=arguments.positional[:1] == ("run",),
        worktree=arguments.has("--worktree") and not arguments.has("--mini"),
    )
