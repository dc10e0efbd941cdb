"""What a typed call is, and the calls of the small processes that live inside coding tools.

Other callers pass `Client.call` the operation itself. These processes cannot afford to import
one, so their calls are declared here in built-in types, and `operations` serves them.
mypy checks both ends against the declaration.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generic, ParamSpec, TypedDict, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R")

    class _Signature(Generic[P, R]): ...

else:  # Importing `typing` would add half to the time that a hook takes.
    P = R = None
    TypedDict = dict

    class _Signature:
        def __class_getitem__(cls, _: object) -> type:
            return cls


class Call(_Signature[P, R]):
    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, arguments: "Any") -> "Any":
        return arguments

    def decode(self, result: "Any") -> "R":
        return result  # type: ignore[no-any-return]


class HookAnswer(TypedDict):
    output: str
    # The hook should wait with HOLD: for mail, or for the answer to what the agent asks.
    hold: bool


# From a command that has heard nothing for a while. It returns unless the daemon hangs.
PING: "Call[[], None]" = Call("daemon.ping")
# Given the tool, the hook's name, its payload, and whether it is a standing hook.
HOOK: "Call[[str, str, bytes, bool], HookAnswer]" = Call("hooks.hook")
HOLD: "Call[[str, str, bytes], str]" = Call("hooks.hold")
# Given the tool, the session's id and the fields of a `Route`. The first says whether a courier is
# wanted. The second gives the text, its senders and the session's id, or None at the end.
ATTACH: "Call[[str, str, dict[str, object]], bool]" = Call("hooks.attach")
COLLECT: "Call[[str, str, dict[str, object]], tuple[str, list[str], str] | None]" = Call(
    "hooks.collect"
)
# Given the tool and the session's id. True when the turn is to be ended, False at the end.
INTERRUPTION: "Call[[str, str], bool]" = Call("hooks.interruption")
# From a launched process: it has begun, and gets the file for its errors.
STARTED: "Call[[], str]" = Call("hooks.started")
# From a launched process whose tool fires no hook before a prompt: why it is not ready, or ''.
READINESS: "Call[[str], None]" = Call("hooks.readiness")
