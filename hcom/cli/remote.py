"""Passing a command on to the device that it is about."""

from collections.abc import Callable, Sequence

import msgspec

from hcom import text
from hcom.cli.request import Request
from hcom.errors import HcomError


def run(request: Request, device: str, argv: Sequence[str]) -> tuple[str, str]:
    """The command's output, and why it failed if it did. Both are a peer's text."""
    code, out, err = request.call("control.run", device=device, argv=list(argv))
    failure = err.strip().removeprefix("hcom: ") or f"it failed on {device}."
    return text.printable(out), failure if code else ""


def forward(request: Request, device: str, argv: Sequence[str]) -> None:
    out, failure = run(request, device, argv)
    if out:
        request.out(out.removesuffix("\n"))
    if failure:
        raise HcomError(failure)


def end_each(
    request: Request, command: str, names: Sequence[str], here: Callable[[list[str]], list[str]]
) -> list[str]:
    """Run `stop` or `kill` wherever these agents are, and return the addresses that ended."""
    ended = []
    for device, there in request.call("control.by_device", names=list(names)).items():
        if not device:
            ended += here(there)
            continue
        out, failure = run(request, device, [command, "--json", "--", *there])
        if failure:
            raise HcomError(failure + (f" Already ended: {', '.join(ended)}." if ended else ""))
        for listed in msgspec.json.decode(out, type=dict[str, list[str]]).values():
            ended += [f"{text.one_line(name)}:{device}" for name in listed]
    return ended


def without_device(argv: Sequence[str]) -> list[str]:
    """A command line less its `--device` option."""
    kept: list[str] = []
    words = iter(argv)
    for word in words:
        if word == "--":
            return [*kept, word, *words]
        if word == "--device":
            next(words, None)
        elif not word.startswith("--device="):
            kept.append(word)
    return kept
