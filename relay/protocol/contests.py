"""A removed device's removal of its remover, which is a *contest*.

Once a member has heard of a removal, a contest only draws a warning. One is taken in a single
case: both came together as this device connected, and no third member has shown that it heard of
the removal. Then nobody can tell which came first, and both devices are out.
"""

from relay.errors import Remedy
from relay.protocol.frames import Signed
from relay.protocol.state import GroupState


def merge_together(state: GroupState, offers: list[tuple[bytes, list[Signed]]]) -> None:
    """Add the statements of frames that came in no order that counts, each with its carrier."""
    roster = state.roster
    heard = roster.removals
    # What a third member has heard goes before a device's own word.
    for carrier, offered in sorted(offers, key=lambda o: roster.brings_removal(o[1], o[0])):
        roster.merge(offered, carrier)
    for _, offered in offers:
        if contest := roster.contest_in(offered):
            against = [r for r in roster.removals if r.subject == contest.signer]
            witnesses = roster.members.keys() - {contest.subject}
            vouched = [signed for by, some in offers if by in witnesses for signed in some]
            if not any(removal in heard or removal.signed in vouched for removal in against):
                roster.take_contest(contest)


def warn(state: GroupState, offered: list[Signed]) -> bool:
    """Whether an outsider's statements hold a contest. Says so once: the remover may be a thief."""
    contest = state.roster.contest_in(offered)
    if contest and not state.journal.has("contest", contest.signer):
        state.journal.put("contest", contest.signer, None)
        out, remover = state.roster.name(contest.signer), state.roster.name(contest.subject)
        text = (
            f"{out} and {remover} have each removed the other. The group heard from {remover} "
            f"first, so {out} is out and {remover} still reads new messages."
        )
        state.notify("conflict", contest.signer, text, Remedy.REMOVE_IF_STOLEN, remover)
    return contest is not None
