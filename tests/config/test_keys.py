import pytest

from hcom.config import ConfigError, keys


@pytest.mark.parametrize(
    "name", ["timeout", "HCOM_TIMEOUT", "Wait-Timeout", "hcom_wait_timeout", "preferences.timeout"]
)
def test_every_spelling_finds_the_key(name):
    assert keys.find(name) is keys.TIMEOUT


def test_a_misspelt_key_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean timeout"):
        keys.find("timout")


def test_no_two_keys_share_a_name_or_a_place():
    names = [name for key in keys.ALL for name in (*key.names, key.place)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("key", keys.ALL, ids=repr)
def test_a_value_survives_being_shown_and_being_saved(key, file):
    value = key.parse(key.example)
    assert value != key.default
    assert key.parse(key.format(value)) == value
    file.update({key: value})
    assert file.load()[key] == value


@pytest.mark.parametrize(
    ("name", "raw", "allowed"),
    [
        ("tag", "a b", "letters and digits"),
        ("tag", "a_b", "hyphens"),
        ("tag", "ALL", "everyone"),
        ("sender_name", "all", "everyone"),
        ("sender_name", "me:laptop", "underscores"),
        ("sender_emoji", "\x1b[2J", "emoji"),
        ("timeout", "0", "from 1 to"),
        ("timeout", True, "whole number"),
        ("timeout", "1.5", "whole number"),
        ("max_message_size", 2**20 + 1, "1048576"),
        ("auto_approve", "maybe", "true or false"),
        ("auto_subscribe", "colision", "collision, created"),
        ("claude_args", "-p 'open", "no closing quotation"),
        ("name_export", "A=B", "environment variable"),
        ("name_export", "PATH", "need that variable"),
        ("env_overrides", {"A;rm": "x"}, "letters, digits"),
        ("hints", "a\0b", "not text"),
        ("hints", "x" * 30_001, "longer than"),
        ("codex_sandbox_mode", "loose", "read-only"),
        ("relay", "http://localhost", "mqtts"),
        ("relay_id", "123", "UUID"),
        ("relay_ca", "ca.pem", "full path"),
        ("relay_listen", "localhost", "HOST:PORT"),
        ("relay_listen", "localhost:99999", "HOST:PORT"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_value_is_refused_with_what_is_allowed(name, raw, allowed):
    with pytest.raises(ConfigError, match=allowed):
        keys.find(name).parse(raw)


@pytest.mark.parametrize(
    ("key", "raw"),
    [
        (keys.RELAY_TOKEN, ["hunter2"]),
        (keys.ENV_OVERRIDES, "hunter2"),
        (keys.RELAY, "ftp://me:hunter2@localhost"),
    ],
)
def test_an_error_never_repeats_a_secret(key, raw):
    with pytest.raises(ConfigError) as caught:
        key.parse(raw)
    assert "hunter2" not in str(caught.value)


def test_masking_does_not_give_a_short_password_away():
    assert keys.RELAY_TOKEN.masked("secret123") == "sec***"
    assert keys.RELAY_TOKEN.masked("ab") == "***"
    assert keys.ENV_OVERRIDES.masked({"API_KEY": "abcdefghijkl"}) == "API_KEY=***"
