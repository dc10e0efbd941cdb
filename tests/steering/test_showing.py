"""What a person is shown of a request, and how a dialog is recognised."""

import pytest

from hcom.errors import BadInput
from hcom.steering import judging, showing
from hcom.steering.records import Choice, Decision, ShownRequest
from hcom.tools import asking, forms
from hcom.tools.acp.asks import AcpToolCall
from hcom.tools.asking import Ask, AskKind, UserVerdict
from hcom.tools.claude.asking import dialog
from hcom.tools.codex import asking as codex


@pytest.mark.parametrize("hidden", "\r\x1b\x9b\u00a0\u061c\u200e\u202e\u2066\u3164\ufe0f\U000e0041")
def test_nothing_is_invisible_and_fitting_twice_changes_nothing(hidden):
    words = f"é\tls{hidden}\n{hidden * 300}"
    asked = asking.Question(words, [words], titles=[words])
    ask = Ask(AskKind.QUESTION, words, words, words, [asked], words)
    fitted = showing.fit(ask)
    (question,) = fitted.questions
    shown = fitted.tool, fitted.summary, fitted.detail, fitted.for_session, question.text
    assert hidden not in "".join([*shown, *question.options, *question.titles])
    assert fitted.detail.startswith("é\tls\\") and fitted.summary.endswith("…")
    assert showing.fit(fitted) == fitted


def test_a_diff_leaves_out_no_line():
    lines = asking.diff("f", "a\nb\na", "a\nc\nd\na").split("\n")
    assert lines[2:] == [" a", "-b", "+c", "+d", " a"]
    assert asking.diff("f", "a", "a\na").split("\n")[2:] == [" a", "+a"]


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("", "hi\n", ["+hi"]),
        ("hi\n", "", ["-hi"]),
        ("a\nb\n", "a\nc\n", [" a", "-b", "+c"]),
        ("", "hi\n\n", ["+hi", "+"]),
        ("hi", "hi\n", [" hi", "+"]),
    ],
)
def test_a_last_line_break_shows_only_where_it_is_a_change(old, new, shown):
    assert asking.diff("f", old, new).split("\n")[2:] == shown
    call = AcpToolCall({"content": [{"type": "diff", "path": "f", "oldText": old, "newText": new}]})
    assert call.ask(can_allow=True).detail.split("\n\n")[1].split("\n")[3:] == shown


def test_a_command_cannot_forge_a_dialogs_edge_or_options():
    def screen(command, edge="─" * 80):
        return (
            f"touch old\n{edge}\n Bash command\n   {command}\n > 1. Yes\n   2. Always\n   3. No\n"
        )

    found = dialog(screen("touch\n   a"))
    assert (found.yes, found.no) == ("1", "3")
    assert found.shows("touch a") and not found.shows("touch old")
    assert dialog(screen(f"rm x\n   {'─' * 70}\n   touch a")).shows("rm x")
    assert dialog(screen("rm x\n   1. No")) is None
    assert dialog(screen("touch a", edge="")) is None


def test_codex_cannot_be_allowed_what_hcom_did_not_see():
    assert codex.ask(codex.EDIT, {"itemId": "1"}).incomplete
    form = {"serverName": "db", "message": "Login?", "mode": "form"}
    assert codex.ask(codex.MCP, form | {"requestedSchema": {"required": ["password"]}}).incomplete
    wanted = {"permissions": {"network": {"enabled": True}}}
    assert "network" in codex.ask(codex.ACCESS, wanted).detail
    assert codex.result(codex.ACCESS, wanted, UserVerdict(allows=False))["permissions"] == {}


def filled_in(field, words):
    form = forms.ask("Where?", fields := {"env": field})
    shown = ShownRequest("req-0123456789", showing.fit(form), False)
    decision = Decision(id=shown.id, digest=shown.digest, choice=Choice.ANSWER, words=[words])
    return forms.result(form, fields, judging.verdict(form, shown, decision))["content"]["env"]


def test_a_form_gets_the_value_of_a_choice_and_nothing_else():
    titles = {"s": "Staging", "p": "S", "a": "Twin", "b": "Twin"}
    choices = [{"const": value, "title": title} for value, title in titles.items()]
    one, many = {"type": "string", "oneOf": choices}, {"type": "array", "items": {"anyOf": choices}}
    named = {"type": "string", "enum": list(titles), "enumNames": list(titles.values())}
    assert filled_in(one, "Staging") == filled_in(named, "staging") == filled_in(one, "s") == "s"
    assert filled_in(many, "Staging, p") == ["s", "p"]
    assert filled_in({"type": "string"}, "Mars") == "Mars"
    for field, words in (one, "Mars"), (named, "Twin"), (many, "s, Mars"), (one, "s, p"):
        with pytest.raises(BadInput, match="Choose from: s, p, a, b"):
            filled_in(field, words)
