"""Whether an agent between turns has yet to hear from a subagent. There is no input or output here.

Such an agent takes mail as an idle one does, but it has not finished. Times are the caller's, on
the monotonic clock.
"""

import math
from dataclasses import dataclass

from hcom.tools.events import HookEvent, HookKind

# The detail of its status meanwhile.
AWAITING = "waiting for a subagent"
# How long to wait for a subagent's first hook, which can come after its parent's last, and for the
# turn that takes up the news of one that was cut short.
SIGN_WAIT_S = 5.0
# How long to wait for the turn that takes up a result. Qwen Code fires no hook until its model has
# answered.
RESULT_WAIT_S = 60.0
_SETTLING = (HookKind.PROMPT, HookKind.AFTER_TOOL, HookKind.TURN_END, HookKind.INTERRUPTED)


@dataclass
class Delegation:
    # Whether the present turn has started a subagent.
    began_one: bool = False
    # The answer that was put off, in case no later turn comes.
    words: str = ""
    _start_due: float = -math.inf
    _result_due: float = -math.inf
    # Whether the result came between turns. If not, the turn that ends next may not have seen it.
    _came_at_rest: bool = False

    @property
    def is_expecting(self) -> bool:
        return self.lapses > -math.inf

    @property
    def lapses(self) -> float:
        return max(self._start_due, self._result_due)

    def hear(self, event: HookEvent, now: float) -> None:
        if event.starts_subagent:
            self.began_one, self._start_due = True, now + SIGN_WAIT_S
        if event.kind is HookKind.TURN_END and not self._came_at_rest:
            self._came_at_rest = True
        elif event.kind in _SETTLING:
            self._result_due = -math.inf

    def started(self, *, at_rest: bool) -> None:
        self.began_one, self._start_due = self.began_one or not at_rest, -math.inf

    def expect_result(self, by: float, *, at_rest: bool) -> None:
        self._result_due, self._came_at_rest = max(self._result_due, by), at_rest

    def give_up(self) -> None:
        self._start_due = self._result_due = -math.inf
