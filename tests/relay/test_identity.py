import pytest

from relay.errors import BadFingerprint, BadKeyFile
from relay.protocol.identity import Identity, parse_fingerprint, printable
from tests.relay.wording import advised


def test_a_fingerprint_is_read_however_it_was_copied():
    device = bytes(range(100, 116))
    text = printable(device)
    for variant in (text.upper(), f" '{text}'\n", f"{text[:13]}-{text[13:]}", " ".join(text)):
        assert parse_fingerprint(variant) == device
    for bad in ("", text[:-1], text + "a", text[:-1] + "9", "é" * 26):
        with pytest.raises(BadFingerprint, match="hcom relay status"), advised():
            parse_fingerprint(bad)


def test_keys_last(tmp_path):
    assert Identity.load(tmp_path / "keys").keys == Identity.load(tmp_path / "keys").keys


@pytest.mark.parametrize(
    ("content", "complaint"),
    [("", "Restore"), ('{"version":1,"secret":"AAAA"}', "Restore"), ('{"version":2}', "newer")],
)
def test_a_key_file_that_cannot_be_read_is_not_replaced(tmp_path, content, complaint):
    (tmp_path / "keys").write_text(content)
    with pytest.raises(BadKeyFile, match=complaint):
        Identity.load(tmp_path / "keys")
    assert (tmp_path / "keys").read_text() == content
