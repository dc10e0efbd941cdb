"""Another program's command line, understood just enough to merge two and to find the prompt.

Options keep the user's spelling. One that the syntax does not know takes the next word, unless
that begins with a dash.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Syntax:
    """Options by their long names."""

    flags: Collection[str] = ()  # They take no value.
    lists: Collection[str] = ()  # They take every word up to the next option.
    repeatable: Collection[str] = ()  # Each use adds to the others.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # What an option decides that others can too, such as the sandbox. Those override each other.
    subjects: Callable[["Option"], Collection[str]] = lambda option: ()

    def parse(self, words: Sequence[str]) -> "Arguments":
        options: list[Option] = []
        positional: list[str] = []
        rest = list(words)
        while rest:
            word = rest.pop(0)
            if word == "--":
                positional += rest
                break
            if not _is_option(word):
                positional.append(word)
                continue
            spelt, equals, _ = word.partition("=")
            name, taken = self.aliases.get(spelt, spelt), [word]
            while rest and not (equals or name in self.flags or _is_option(rest[0])):
                taken.append(rest.pop(0))
                if name not in self.lists:
                    break
            option = Option(name, tuple(taken), name in self.repeatable)
            options.append(replace(option, subjects=frozenset(self.subjects(option))))
        return Arguments(tuple(options), tuple(positional))


def _is_option(word: str) -> bool:
    return word.startswith("-") and len(word) > 1 and not word[1].isspace()


@dataclass(frozen=True)
class Option:
    name: str
    words: tuple[str, ...]
    repeatable: bool = False
    subjects: frozenset[str] = frozenset()

    @property
    def value(self) -> str:
        return self.words[-1] if len(self.words) > 1 else self.words[0].partition("=")[2]


@dataclass(frozen=True)
class Arguments:
    options: tuple[Option, ...] = ()
    positional: tuple[str, ...] = ()

    @property
    def words(self) -> list[str]:
        """The options alone, as they were typed."""
        return [word for option in self.options for word in option.words]

    def has(self, *names: str) -> bool:
        return any(option.name in names for option in self.options)

    def value(self, name: str) -> str:
        return next((each.value for each in reversed(self.options) if each.name == name), "")

    def without(self, *names: str) -> "Arguments":
        return replace(self, options=tuple(each for each in self.options if each.name not in names))

    def over(self, weaker: "Arguments") -> "Arguments":
        """These, and whatever of `weaker` they do not override."""
        kept = [
            each
            for each in weaker.options
            if (each not in self.options if each.repeatable else not self.has(each.name))
            and not any(each.subjects & option.subjects for option in self.options)
        ]
        return Arguments((*kept, *self.options), self.positional or weaker.positional)
