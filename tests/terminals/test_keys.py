import pytest

from hcom.errors import BadInput
from hcom.terminals.keys import parse_keys


def test_a_word_is_a_key_only_if_it_names_one():
    words = ["ENTER", "esc", "Ctrl+C", "text:Enter", "text:text:", "Hope", "y", "press Enter"]
    typed = [b"\r", b"\x1b", b"\x03", b"Enter", b"text:", b"Hope", b"y", b"press Enter"]
    assert [key.data for key in parse_keys(words)] == typed


@pytest.mark.parametrize(
    "words", [[], ["y"] * 65, ["y" * 5000], [""], ["Entr"], ["M-x"], ["a\nb"], ["text:\x1b[A"]]
)
def test_a_slip_or_a_hidden_key_types_nothing(words):
    with pytest.raises(BadInput):
        parse_keys(words)
