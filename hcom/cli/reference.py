"""docs/commands.md, made from the commands' own help.

Run `python -m hcom.cli.reference > docs/commands.md`. A test keeps the page current.
"""

from collections.abc import Iterator

import click

from hcom import cli

_OPENING = """# Commands

This page is generated from `--help`, by `python -m hcom.cli.reference > docs/commands.md`.

Exit 0 means done, 1 refused, failed or timed out, and 2 bad usage. A `send` that was stored exits 3
in place of 1. A time is seconds, or a number with `s`, `m`, `h` or `d`."""


def every_command(name: str, command: click.Command) -> Iterator[tuple[str, str]]:
    """The path and help of a command and of each one under it."""
    yield name, command.get_help(click.Context(command, info_name=name, terminal_width=96))
    for word, each in getattr(command, "commands", {}).items():
        if word == each.name and not each.hidden:
            yield from every_command(f"{name} {word}", each)


def page() -> str:
    parts = [_OPENING]
    for heading, section in cli.SECTIONS.items():
        parts.append(f"## {heading}")
        for name in section:
            for path, words in every_command(f"hcom {name}", cli.load(name)):
                lines = [line for line in words.splitlines() if "-h, --help" not in line]
                body = "\n".join(lines).replace("Options:\n\n", "").removesuffix("Options:")
                parts.append(f"### {path}\n\n```text\n{body.strip()}\n```")
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
