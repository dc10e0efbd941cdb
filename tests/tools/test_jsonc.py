import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hcom.tools import jsonc

WORDS = st.sampled_from(["a", "b", "// no", "/* nor", '",]', "é"])
VALUES = st.recursive(
    st.none() | st.integers(0, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(WORDS, VALUES)


@settings(deadline=None, database=None)
@given(DOCUMENTS, DOCUMENTS, st.sampled_from(["", " ", "\n", " // mine\n", "/* mine */"]))
def test_any_document_can_become_any_other(old, new, gap):
    source = json.dumps(old, indent=1).replace("\n", gap)
    assert jsonc.loads(jsonc.edited(source, new)) == new


@pytest.mark.parametrize(
    "source",
    [
        "{}",
        '{"a":[1,2]}',
        '\ufeff{\r\n\t"a": 1.50 // mine\r\n}',
        '// mine\n{\n    "url": "http://x", /* too */\n    "b": [1,],\n}\n\n',
        '{\n  "a": 1\n  // "b": 2\n}\n',
        "{\n  // nothing yet\n}\n",
    ],
)
def test_adding_and_removing_gives_the_same_text(source):
    old = jsonc.loads(source)
    assert jsonc.edited(jsonc.edited(source, old | {"new": {"x": [1]}}), old) == source


def test_a_comment_inside_what_is_removed_stays():
    assert jsonc.edited('{"a": 1, "b": [ // why\n2]}', {"a": 1}) == '{"a": 1 // why\n}'


def test_a_key_that_is_there_twice_is_not_guessed_at():
    with pytest.raises(ValueError, match='"a" twice'):
        jsonc.edited('{"a": 1, "a": 2}', {"a": 3})
