import json

import pytest

from hcom.config import ConfigError, Settings, keys, relay_defaults


def test_each_source_overrides_the_one_beneath(file):
    def hints(settings):
        return settings[keys.HINTS], settings.source(keys.HINTS)

    assert hints(file.load()) == ("", "default")
    file.json_path.write_text('{"instance_hints": "j"}')
    assert hints(file.load()) == ("j", "json")
    file.update({keys.HINTS: "t"})
    saved = file.load()
    assert hints(saved.overlay({"HCOM_INSTANCE_HINTS": "o"})) == ("o", "env")
    assert hints(saved.overlay({"HCOM_INSTANCE_HINTS": "o", "HCOM_HINTS": "e"})) == ("e", "env")
    assert hints(saved.overlay({"HCOM_HINTS": "e"}, {"hints": "a"})) == ("a", "runtime")
    assert hints(saved) == ("t", "toml")


def test_an_empty_variable_clears_text_but_is_no_number_or_name(file):
    file.update({keys.TAG: "dev", keys.TIMEOUT: 5})
    settings = file.load().overlay({"HCOM_TAG": "", "HCOM_TIMEOUT": "", "HCOM_SENDER_NAME": ""})
    assert settings[keys.TAG] == ""
    assert settings[keys.TIMEOUT] == 5
    assert settings[keys.SENDER_NAME] == "bigboss"


def test_a_bad_variable_stops_only_what_reads_it():
    settings = Settings().overlay({"HCOM_WAIT_TIMEOUT": "soon"})
    assert settings[keys.SENDER_NAME] == "bigboss"
    with pytest.raises(ConfigError, match="HCOM_WAIT_TIMEOUT must be"):
        settings[keys.TIMEOUT]


def test_a_variable_cannot_opt_a_device_in_to_remote_control():
    assert not Settings().overlay({"HCOM_RELAY_CONTROL": "1"})[keys.RELAY_CONTROL]


def test_a_relay_variable_conflicts_only_when_its_meaning_differs(file):
    file.update({keys.RELAY_ENABLED: True, keys.RELAY_TOKEN: "hunter2"})
    settings = file.load()
    assert settings.relay_conflict({"HCOM_RELAY_ENABLED": "1", "HCOM_RELAY_ID": ""}) is None
    assert "HCOM_RELAY_ID must be" in settings.relay_conflict({"HCOM_RELAY_ID": "x"})
    conflict = settings.relay_conflict({"HCOM_RELAY_TOKEN": "hunter3"})
    assert "HCOM_RELAY_TOKEN" in conflict
    assert "hunter" not in conflict + repr(settings.overlay({"HCOM_RELAY_TOKEN": "hunter3"}))


def test_relay_variables_can_be_saved_as_they_are(file):
    file.update(relay_defaults({"HCOM_RELAY": "mqtt://127.0.0.1:1, mqtt://127.0.0.1:2"}))
    assert file.load()[keys.RELAY] == ("mqtt://127.0.0.1:1", "mqtt://127.0.0.1:2")


@pytest.mark.parametrize(
    ("mode", "command", "variable", "expected"),
    [
        ("new_window", None, "", "default"),
        ("new_window", "xterm -e {cmd}", "", "xterm -e {cmd}"),
        ("show_commands", "xterm -e {cmd}", "", "print"),
        ("show_commands", "xterm -e {cmd}", "new_window", "xterm -e {cmd}"),
        ("new_window", "xterm -e {cmd}", "same_terminal", "here"),
    ],
)
def test_terminal_mode_and_command_make_one_setting(file, mode, command, variable, expected):
    file.json_path.write_text(json.dumps({"terminal_mode": mode, "terminal_command": command}))
    assert file.load().overlay({"HCOM_TERMINAL_MODE": variable})[keys.TERMINAL] == expected
