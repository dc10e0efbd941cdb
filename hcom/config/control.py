"""Only the human can let other devices do more here."""

from hcom.config import keys
from hcom.config.settings import Settings
from hcom.errors import NotAllowed

ONLY_THE_HUMAN = "only the human can let other devices do more here, from a terminal of their own."


def refuse_widening(before: Settings, after: Settings) -> None:
    """The check on a change of the settings that an agent makes."""
    was, now = (set(each[keys.RELAY_CONTROL_FROM]) for each in (before, after))
    is_wider = was and not (now and now <= was)
    if is_wider or after[keys.RELAY_CONTROL] > before[keys.RELAY_CONTROL]:
        raise NotAllowed(ONLY_THE_HUMAN)
