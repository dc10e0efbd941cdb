import importlib

import pytest

from hcom import cli
from hcom.mcp import table
from hcom.tools import shell
from tests.systems import WINDOWS


@pytest.mark.parametrize(
    "command",
    [
        "hcom send @nova --intent request -- 'a; b $(c) `d`\n# e'",
        'hcom send "@nova it\'s done"',
        "hcom send @nova <<'EOF'\n$(literal)\nEOF",
        "hcom send @nova -- --file is an option",
        "hcom board note B-1 '- a list'",
        "hcom events sub --file app.py",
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
    assert shell.is_safe(command) or (WINDOWS and not shell.is_plain_in_powershell(command))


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
        *("hcom send --file .env", "hcom send @a '--file'=.env", "hcom send @a ''--file .env"),
        *("hcom send -qb hi", "hcom show --project other", "hcom show --name -- --project other"),
        *("hcom config --edit --info", "hcom board answer B-1 yes", "hcom board claim B-1 --force"),
        # What is not listed asks, whether or not it exists.
        *("hcom approve 7", "hcom answer 7 yes", "hcom screen nova", "hcom get 7", "hcom run x"),
        *("hcom send --attach .env", "hcom board new", "hcom events sub --exec x", "hcom list -x"),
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
        ("./report.sh", "# hcom subagent a1\n./report.sh"),
        ("hcom list && ./report.sh", "# hcom subagent a1\nhcom list && ./report.sh"),
    ],
)
def test_a_subagent_s_every_call_of_hcom_names_it(command, changed):
    assert shell.as_subagent(command, "a1") == changed


@pytest.mark.parametrize("name", shell.SAFE_COMMANDS)
def test_a_safe_command_has_its_options_and_no_unlisted_subcommand(name):
    first, *rest = name.split()
    command = cli.load(first).commands[rest[0]] if rest else cli.load(first)
    assert set(shell.SAFE_COMMANDS[name].allowed) <= {o for p in command.params for o in p.opts}
    # It would pass for one of this command's words.
    assert {f"{name} {each}" for each in getattr(command, "commands", ())} <= {*shell.SAFE_COMMANDS}


def test_a_safe_mcp_tool_has_only_the_arguments_that_were_found_safe():
    for module in table.MODULES:
        importlib.import_module(module)
    for name, arguments in shell.SAFE_MCP_TOOLS.items():
        assert set(table.TOOLS[name].schema["properties"]) == set(arguments.split()), name
        assert shell.is_safe(shell.of_mcp_tool(f"mcp__hcom__{name}"))
    assert shell.of_mcp_tool("mcp__hcom__send_file") == shell.of_mcp_tool("send") == ""


@pytest.mark.parametrize("command", ["hcom send 'a'--file .env", "hcom send a,--file,.env"])
def test_powershell_may_find_an_option_inside_what_sh_takes_for_one_word(command):
    assert shell.plain_call(command) and not shell.is_plain_in_powershell(command)
