"""Whether a person's decision answers a request, and how. There is no input or output here."""

from hcom import text
from hcom.errors import BadInput, HcomError
from hcom.steering.records import MAX_WORDS, Choice, Decision, ShownRequest
from hcom.tools.asking import Ask, AskKind, Question, UserVerdict


def verdict(asked: Ask, shown: ShownRequest, decision: Decision) -> UserVerdict:
    """`asked` is in the tool's own words. Raises HcomError if the decision does not answer it."""
    ask, key, words = shown.ask, decision.id, decision.words
    if ask.incomplete and decision.choice is not Choice.DENY:
        raise HcomError(f"{key} can only be denied from here: {ask.incomplete}.")
    if decision.digest != shown.digest:
        raise HcomError(f"{key} is not what was shown, so nothing was done.")
    if sum(map(len, words)) > MAX_WORDS:
        raise BadInput(f"the text is over the limit of {MAX_WORDS} characters. Shorten it.")
    if decision.choice is Choice.DENY:
        return UserVerdict(allows=False, reason=" ".join(words).strip())
    if decision.choice is not Choice.ANSWER:
        if ask.kind is AskKind.QUESTION:
            raise BadInput(f"{key} is a question. Use `hcom answer {key} TEXT`.")
        for_session = decision.choice is Choice.APPROVE_FOR_SESSION
        if for_session and not ask.for_session:
            raise BadInput(f"{key} can be approved only once. Leave out --session.")
        return UserVerdict(allows=True, for_session=for_session)
    if ask.kind is not AskKind.QUESTION:
        raise BadInput(f"{key} is no question. Use `hcom approve` or `hcom deny`.")
    words = [" ".join(words)] if len(ask.questions) == 1 else words
    if len(words) != len(ask.questions):
        count = text.plural(len(ask.questions), "question")
        raise BadInput(f"{key} has {count}. Give one answer to each, in quotes.")
    if not all(each.strip() for each in words):
        raise BadInput(f"an answer to {key} is empty, so nothing was done.")
    answers = list(map(_chosen, asked.questions, ask.questions, words))
    return UserVerdict(allows=True, answers=answers)


def _chosen(asked: Question, shown: Question, words: str) -> list[str]:
    """The tool's own labels for the options that `words` name, or else the words, if allowed."""
    titles = [each.casefold() for each in shown.titles]
    titled = zip(titles, asked.options, strict=False)
    # A title that two options share names neither, and no title hides a label.
    labels = {title: own for title, own in titled if title and titles.count(title) == 1}
    pairs = list(zip(shown.options, asked.options, strict=True))
    labels |= {seen.casefold(): own for seen, own in pairs} | dict(pairs)
    for parts in ([words], words.split(",") if asked.many else [words]):
        found = [labels.get(key, labels.get(key.casefold())) for key in map(str.strip, parts)]
        if None not in found:
            return [each for each in found if each is not None]
    if asked.only_options:
        choices = ", ".join(shown.options)
        raise BadInput(f"{words!r} is not a choice, so nothing was done. Choose from: {choices}.")
    return [words]
