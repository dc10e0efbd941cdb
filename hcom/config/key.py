"""What one setting is: its names, how its value is read and shown, and who may change it."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Generic, TypeVar

from hcom.config.kinds import ConfigError, Kind

T = TypeVar("T")

PREFIX = "HCOM_"
MASK = "***"
# An error repeats this much of a refused value.
_SHOWN_LENGTH = 60


class Guard(Enum):
    """What only the human may do to a key that runs a program, gives trust or notifies them."""

    CHANGING = "change it"
    RAISING = "raise it"
    # Of a list that, when empty, stands for all.
    WIDENING = "widen it"


@dataclass(frozen=True, eq=False, repr=False)
class Key(Generic[T]):
    place: str  # Its dotted path in config.toml.
    kind: Kind[T]
    default: T
    summary: str
    details: str = ""
    example: str = ""
    aliases: tuple[str, ...] = ()  # Where several names are set, the later one wins.
    per_agent: bool = False
    file_only: bool = False  # It belongs to the device, so no caller's variable changes it.
    secret: bool = False
    abridged: bool = False  # No secret, but listings show only its start.
    guard: Guard | None = None
    called: str = ""  # Its name, where that does not follow from `place`.

    def __repr__(self) -> str:
        return f"Key({self.name})"

    @cached_property
    def name(self) -> str:
        return self.called or re.sub(r"^(launch|preferences)\.", "", self.place).replace(".", "_")

    @cached_property
    def variable(self) -> str:
        return PREFIX + self.name.upper()

    @property
    def names(self) -> tuple[str, ...]:
        """Every name, the weakest first."""
        return (*self.aliases, self.name)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(PREFIX + name.upper() for name in self.names)

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.place.split("."))

    @property
    def section(self) -> str:
        return self.place.rpartition(".")[0]

    def is_unset(self, raw: object) -> bool:
        """Whether `raw` says nothing, and so leaves the key to the source beneath."""
        blank = isinstance(raw, str) and not raw.strip()
        return raw is None or (blank and not self.kind.can_be_empty)

    def parse(self, raw: object, label: str = "") -> T:
        """The value that `raw` stands for. An error calls it `label`, or the key's name."""
        try:
            return self.kind.parse(raw)
        except ValueError as error:
            problem = f"{label or self.name} must be {self.kind.allowed}"
            if str(error):
                problem += f": {error}"
            elif not self.secret:
                shown = repr(raw)
                problem += f", not {shown[:_SHOWN_LENGTH]}{'...' * (len(shown) > _SHOWN_LENGTH)}"
            raise ConfigError(f"{problem}.") from None

    def format(self, value: T) -> str:
        """`value` as one would type it, so that `parse` gives it back."""
        stored = self.kind.dump(value)
        if isinstance(stored, dict):
            return shlex.join(f"{name}={text}" for name, text in stored.items())
        return str(stored).lower() if isinstance(stored, bool) else str(stored)

    def masked(self, value: T) -> str:
        """`value` as listings show it: at most a third of a secret, enough to tell two apart."""
        text = self.format(value)
        if text and self.abridged:
            return text[:4] + MASK
        if not text or not self.secret:
            return text
        if isinstance(value, Mapping):
            return " ".join(f"{name}={MASK}" for name in value)
        return text[: min(3, len(text) // 3)] + MASK
