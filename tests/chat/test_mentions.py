import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcom.chat.mentions import scan, split_recipients, typed_recipients
from hcom.errors import HcomError


@pytest.mark.parametrize(
    ("text", "required", "optional"),
    [
        ("@nova hi", ["nova"], []),
        ("@nova, @luna:laptop: hi", ["nova", "luna:laptop"], []),
        ("@nova,@luna hi", ["nova", "luna"], []),
        ("@nova's turn", ["nova"], []),
        ("@types/node is broken", ["types/node"], []),
        ("thanks, @nova!", [], ["nova"]),
        ("ask (@nova:box) or @dev-luna.", [], ["nova:box", "dev-luna"]),
        ("ask @nova:my.pc. Or @luna:büro", [], ["nova:my.pc", "luna:büro"]),
        ("mail bob@nova.com or a.@nova", [], []),
        ("see https://x.org/@nova and @types/node", [], []),
        ("use `@nova` and ``a ` @luna``", [], []),
        ("```\n@nova\n```\n@luna", [], ["luna"]),
        ("```py\n@nova never closed", [], []),
        ("a stray ` then @nova", [], ["nova"]),
        ("meet @ 5", [], []),
    ],
)
def test_mentions(text, required, optional):
    draft = scan(text)
    assert (draft.text, list(draft.required), list(draft.optional)) == (text, required, optional)


@pytest.mark.parametrize("words", [[""], ["@"], ["@ done"], ["@nova", "", "hi"], ["@nova @ hi"]])
def test_an_empty_variable_is_never_a_broadcast(words):
    with pytest.raises(HcomError, match="variable"):
        split_recipients(words)


def test_only_arguments_of_mentions_alone_leave_the_text():
    assert split_recipients(["@a @b", "@c", "@d hi", "@e"]) == (["a", "b", "c"], ["@d hi", "@e"])


def test_piped_text_may_start_with_an_at_once_a_recipient_is_named():
    assert scan("@@ -1 +1 @@", ["nova"]).required == ("nova",)


@settings(deadline=None, database=None)
@given(st.text(alphabet="@ab:-,.`' \n"))
def test_text_that_starts_with_an_at_names_someone_or_is_refused(rest):
    try:
        draft = scan("@" + rest)
    except HcomError:
        return
    assert draft.required


@pytest.mark.parametrize(
    ("typed", "pasted", "recipients"),
    [
        ("@nova ", "@luna said so", ["nova"]),
        ("@nova ", "@all", ["nova", "all"]),
        ("", "@nova @luna look", ["nova", "luna"]),
        ("@nova ask @rex about ", "what @luna said", ["nova", "rex"]),
    ],
)
def test_a_paste_adds_a_recipient_only_if_it_starts_the_text_or_is_one(typed, pasted, recipients):
    assert typed_recipients(typed + pasted, [pasted], {"nova", "luna", "rex"}) == recipients
