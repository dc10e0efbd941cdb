"""What other processes can ask of the daemon, through `hcom.ipc.client.Client`.

The call "agents.settings" is the public function `settings` of `hcom/calls/agents.py`. It takes
the service, the caller and keyword arguments, and returns what `msgspec.to_builtins` can convert.
A call may be tried again after a crash, so it must bear being repeated.
"""

import importlib
import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from hcom.devices import advice
from hcom.errors import HcomError, unexpected
from hcom.platform.waiting import Cancelled
from relay import RelayError

if TYPE_CHECKING:
    from hcom.daemon.wiring import Service
    from hcom.ipc.caller import Caller

log = logging.getLogger(__name__)


@cache
def find(name: str) -> Callable[..., object]:
    module, _, attribute = name.partition(".")
    try:
        function = getattr(importlib.import_module(f"hcom.operations.{module}"), attribute)
    except (ModuleNotFoundError, AttributeError):
        function = None
    if (
        attribute.startswith("_")
        or getattr(function, "__module__", "") != f"hcom.operations.{module}"
    ):
        raise HcomError(f"the daemon has no call {name!r}. Update this copy of hcom.")
    assert callable(function)
    return function  # type: ignore[no-any-return]


def answer(
    service: "Service", caller: "Caller", name: str, arguments: dict[str, Any]
) -> tuple[str, object]:
    try:
        result = find(name)(service, caller, **arguments)
        return "ok", msgspec.to_builtins(result, builtin_types=(bytes,))
    except (HcomError, RelayError) as error:
        return "error", advice.explain(error)
    except Cancelled:
        raise
    except Exception as error:
        return "error", unexpected(log, error)
