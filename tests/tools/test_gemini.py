import json
import re
import tomllib
from pathlib import Path

import pytest

from hcom import tools
from hcom.config import ConfigFile
from hcom.tools import shell
from hcom.tools.events import HookKind
from hcom.tools.gemini import policy, transcript
from hcom.tools.install_record import InstallRecord
from hcom.tools.installing import InstallScope
from hcom.tools.launching import Plan
from hcom.tools.session import Session, SessionOrigin

GEMINI = tools.get("gemini")


@pytest.mark.parametrize(
    ("result", "goes_on"),
    [
        ("Command was cancelled by user before it could complete.", False),
        ("Output: Command was cancelled by user", True),
    ],
)
@pytest.mark.parametrize("form", ["{}", "<untrusted_context>\n{}\n</untrusted_context>"])
def test_mail_is_not_put_in_the_result_of_a_command_that_esc_ended(result, goes_on, form):
    payload = {"session_id": "s", "tool_name": "run_shell_command", "tool_input": {"command": "x"}}
    payload["tool_response"] = {"llmContent": form.format(result)}
    event = GEMINI.events.parse("AfterTool", json.dumps(payload).encode())
    assert event.takes_context is goes_on
    assert event.kind is (HookKind.AFTER_TOOL if goes_on else HookKind.TOOL_RAN)


def allowed(command, **more):
    given = {"command": command, **more}
    fields = ",".join(f'\0"{name}":{json.dumps(value)}\0' for name, value in given.items())
    patterns = [rule.get("argsPattern") for rule in tomllib.loads(policy.rules())["rule"]]
    return any(re.search(each, f"{{{fields}}}", re.ASCII) for each in patterns if each)


@pytest.mark.parametrize(
    "command",
    [
        "hcom send @luna --intent request -- 'a $b; \"c\"\nd'",
        'hcom send "@luna it\'s done"',
        "hcom list",
        "hcom relay status --json",
        "hcom config timeout",
        "hcom config relay_password",
        "hcom config timeout 5",
        "hcom relay invite",
        "hcom start --as nova",
        "hcom start --tag dev",
        "hcom transcript nova 3-9",
        "hcom transcript nova:server",
        "hcom send @dev-luna --reply-to 7 --intent=ack -q --wait -- --file 'is an option'",
        "hcom board set B-1 --title 'One' --summary \"Two\" --move top --json",
        *("hcom send --file .env", "hcom send '--file' .env", "hcom send ''--file .env"),
        *("hcom send --attach .env", "hcom send -qb hi", "hcom send --waiting", "hcom board new"),
        *("hcom show --project x", "hcom show --name -- --project x", "hcom config --edit --info"),
        *("hcom transcript 'nova:server'", "hcom help send", "hcom --version"),
        "hcom sendx",
        "hcom kill luna",
        "hcom list; touch made",
        "hcom list\ntouch made",
        "hcom list > made",
        'hcom send "$HOME"',
        "hcom send `id`",
        "hcom send \\''; touch made #'",
        "hcom send 'open",
    ],
)
def test_the_policy_approves_what_other_tools_do(command):
    assert allowed(command, description="close'") == shell.is_safe(command)


def test_gemini_cli_takes_patterns_of_this_length():
    assert max(len(r.get("argsPattern", "")) for r in tomllib.loads(policy.rules())["rule"]) <= 2048


def launch(home, *args):
    environ = {"HOME": str(home)}
    InstallRecord(home / "hcom").add(
        "gemini", None, environ, GEMINI.installing.patches(InstallScope(None, environ, "/bin/hcom"))
    )
    settings = ConfigFile(home / "hcom").load().overlay({"HCOM_AUTO_APPROVE": "1"})
    arguments = GEMINI.launching.syntax.parse(args)
    plan = Plan("nova", arguments, "", False, home, settings, environ, "/bin/hcom", home / "files")
    return GEMINI.launching.command(plan).argv


def test_auto_approve_never_puts_the_users_policies_out_of_force(tmp_path):
    argv = launch(tmp_path)
    ours = ["--policy", *map(str, (tmp_path / "files").iterdir())]
    assert argv == ["gemini", "--policy", str(tmp_path / ".gemini/policies"), *ours]
    (tmp_path / ".gemini/settings.json").write_text('{"policyPaths": ["//mine"] /* strict */}')
    assert launch(tmp_path) == ["gemini"]
    assert launch(tmp_path, "--policy", "mine") == ["gemini", "--policy", "mine", *ours]


SHELL, MCP = "run_shell_command", "hcom"


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (f'toolName = "{SHELL}"\ncommandPrefix = ["rm", "git push"]', {SHELL, MCP}),
        ('mcpName = "other"\ntoolName = "*"', {SHELL, MCP}),
        (f'toolName = "{SHELL}"\ncommandPrefix = ["rm", "hcom send"]', {MCP}),
        (f'toolName = ["replace", "{SHELL}"]\ncommandRegex = ".*secret"', {MCP}),
        ('mcpName = "hcom"\ntoolName = "send"', {SHELL}),
        ('toolName = "mcp_*"', {SHELL}),
        ('toolName = "*"', set()),
        ("not TOML", set()),
    ],
)
@pytest.mark.parametrize("place", [".gemini/extensions/guard", "linked"])
def test_auto_approve_never_outranks_an_extensions_deny(tmp_path, place, rule, left):
    guard = tmp_path / ".gemini/extensions/guard"
    guard.mkdir(parents=True)
    link = {"type": "link", "source": str(tmp_path / "linked")}
    (guard / ".gemini-extension-install.json").write_text(json.dumps(link))
    (tmp_path / place / "policies").mkdir(parents=True)
    (tmp_path / place / "policies/guard.toml").write_text(f'[[rule]]\ndecision = "deny"\n{rule}')
    files = launch(tmp_path)[4:]
    ours = [each for path in files for each in tomllib.loads(Path(path).read_text("utf-8"))["rule"]]
    assert {each.get("mcpName") or each["toolName"] for each in ours} == left


def test_only_an_open_call_of_this_delegation_is_a_subagents(tmp_path):
    def write(name, tool, second, status="scheduled", **args):
        call = {"name": tool, "args": args, "status": status, "timestamp": f"12:00:0{second}"}
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with open(tmp_path / name, "a") as file:
            print(
                json.dumps({"type": "gemini", "toolCalls": [call]}), '{"$set"', sep="\n", file=file
            )

    def calls():
        return sorted(GEMINI.subagent_calls(session))

    session = Session(1, "gemini", SessionOrigin.LAUNCH, session_id="s")
    session.transcript = str(tmp_path / "parent.jsonl")
    write("s/cut-short.jsonl", "run_shell_command", 1, command="hcom list")
    write("parent.jsonl", "invoke_agent", 2)
    write("s/one.jsonl", "run_shell_command", 3, command="ls ")
    write("s/two.jsonl", "mcp_hcom_send", 3, text="hi", wait_for_previous=True)
    one, two = calls()
    assert (one.subagent, two.subagent) == ("one", "two")
    assert one.is_in(["bash -c (\nls\n)"]) and not one.is_in(["hcom send tools", "ls -l"])
    assert two.is_mcp("send", {"text": "hi"}) and not two.is_mcp("send", {"text": "ho"})
    assert not two.is_in(["hcom send hi"])
    write("s/one.jsonl", "run_shell_command", 3, "success", command="ls ")
    assert calls() == [two]
    write("parent.jsonl", "invoke_agent", 2, "cancelled")
    assert calls() == []


MAIL = {"id": "b", "type": "user", "content": [{"text": "[hcom mail #1]"}]}
LATER = {"id": "c", "type": "gemini", "content": "an answer"}


@pytest.mark.parametrize(
    ("rows", "dropped"),
    [
        ([], False),
        ([{"$patch": {"removeIds": ["b", "c"]}}], True),
        ([{"$patch": {"removeIds": ["c"]}}], False),
        ([{"$rewindTo": "a"}], True),
        ([{"$rewindTo": "c"}], False),
        ([{"$rewindTo": "b"}, MAIL | {"id": "d"}], False),
        ([{"content": [{"text": transcript.COMPRESSED}]}, {"$patch": {"removeIds": ["b"]}}], False),
    ],
)
def test_the_transcript_tells_what_was_undone(tmp_path, rows, dropped):
    (path := tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, [MAIL, LATER, *rows])))
    assert transcript.was_removed(str(path), "[hcom mail #1]") is dropped
