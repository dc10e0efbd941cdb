"""A turn that the agent begins by itself, as Kimi Code does for a background task's result.

The protocol marks neither end of one. It begins with any sign of work between prompts, and ends
with a report of usage or a silence, unless the user is being asked. One that is ended too soon
begins again.
"""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from hcom.tools.acp.link import HookLine
from hcom.tools.acp.turn import AcpTurn

SILENCE_S = 20.0
SIGNS_OF_WORK = ("agent_message_chunk", "agent_thought_chunk", "tool_call")


class UnpromptedTurn(AcpTurn):
    def __init__(self, hooks: HookLine, record: Callable[..., None]) -> None:
        super().__init__("", hooks, record)
        self.was_taken = True
        self._heard, self._is_summed_up = asyncio.Event(), False
        hooks.tell("AfterTool")  # The one hook that leaves it thinking.

    def hear(self, update: Mapping[str, Any]) -> None:
        super().hear(update)
        self._is_summed_up = update.get("sessionUpdate") == "usage_update"
        self._heard.set()

    async def run_its_course(self) -> None:
        while self._open_requests or not self._is_summed_up:
            self._heard.clear()
            was_asking = self._open_requests
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._heard.wait(), SILENCE_S)
            self._is_summed_up |= not (self._heard.is_set() or was_asking)
