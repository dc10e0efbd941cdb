import pytest

from hcom.tools import shell


@pytest.mark.parametrize(
    "command",
    [
        "hcom send @nova --intent request -- 'a; b $(c) `d`\n# e'",
        'hcom send "@nova it\'s done"',
        "hcom send @nova <<'EOF'\n$(literal)\nEOF",
        "hcom --version",
        "hcom start --as nova",
        "hcom transcript search 'two words' --last=3",
        "hcom config",
        "hcom config tag --json",
        "hcom config relay_token --info",
        "hcom relay status --json",
    ],
)
def test_reading_and_talking_are_safe(command):
    assert shell.is_safe(command)


@pytest.mark.parametrize(
    "command",
    [
        *("hcom", "hcomx send", "hcom sendx", "./hcom list", "X=1 hcom list", "hcom list; id"),
        *("hcom list\nid", "hcom list && id", "hcom list | sh", "hcom list > file", "hcom send *"),
        *('hcom send "$(id)"', 'hcom send "`id`"', "hcom send $HOME", 'hcom send "\\"" ; id "'),
        "hcom send @a <<EOF\n$(id)\nEOF",
        "hcom send @a <<'EOF'\nx\nEOF\nid\nEOF",
        *("hcom config terminal evil", "hcom config --edit", "hcom config --reset"),
        *("hcom config relay_token", "hcom config env_overrides", "hcom config relay_id"),
        *("hcom config -i self hints x", "hcom relay invite", "hcom relay new", "hcom relay off"),
        *("hcom relay token", "hcom config relay_token --reveal", "hcom start --tag dev"),
        *("hcom transcript nova:server", "hcom transcript --last 3 -- 'nova:server'"),
        *("hcom stop nova", "hcom reset", "hcom open", "hcom 2 claude", "hcom kill all"),
    ],
)
def test_everything_else_is_left_to_the_user(command):
    assert not shell.is_safe(command)


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("hcom send 'try hcom list'", "hcom send --subagent=a1 'try hcom list'"),
        ("hcom board claim B-1", "hcom board claim --subagent=a1 B-1"),
        ("hcom list && hcom stop", "export HCOM_SUBAGENT=a1; hcom list && hcom stop"),
        ("sh -c 'hcom listen'", "export HCOM_SUBAGENT=a1; sh -c 'hcom listen'"),
        ("$(which hcom) listen", "export HCOM_SUBAGENT=a1; $(which hcom) listen"),
        ("cat hcom/entry.py", ""),
    ],
)
def test_a_subagent_s_every_call_of_hcom_names_it(command, changed):
    assert shell.as_subagent(command, "a1") == changed
