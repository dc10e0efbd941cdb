import pytest

from hcom import tools
from hcom.tools import versions

STAND_IN = """
import json, os, subprocess, sys
if sys.argv[1:] == ["--version"]:
    with open(os.environ["HOME"] + "/asked", "a") as file:
        file.write("!")
    print("VERSION (Claude Code)")
else:
    payload = json.dumps({"session_id": str(os.getpid())})
    subprocess.run(["hcom", "hook", "claude", "SessionStart"], input=payload, text=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize(
    ("said", "refused"),
    [
        ("2.1.99 (Claude Code)", True),
        ("2.1.139 (Claude Code)", False),
        ("claude-cli 10.0.0-beta.1", False),
        ("wrapper 1.0.0\n2.1.200", False),
        ("0.0.0", False),
        ("", False),
    ],
)
def test_only_a_version_that_is_known_to_be_too_old_is_refused(said, refused):
    assert bool(versions.complaint(tools.get("claude"), said)) is refused


def test_a_launch_asks_each_executable_once_and_refuses_an_old_one(hcom):
    hcom.install("claude", STAND_IN.replace("VERSION", "2.1.200"))
    hcom("claude", "--headless"), hcom("claude", "--headless"), hcom("kill", "all")
    assert (hcom.home / "asked").read_text() == "!"
    hcom.install("claude", STAND_IN.replace("VERSION", "2.0.9"))
    for said in (hcom.fails("claude", "--headless"), hcom("doctor", code=1)):
        assert "is version 2.0.9, and hcom needs 2.1.139 or newer" in said
    assert not hcom.agents()


def test_doctor_shows_why_a_hook_last_failed(hcom):
    assert "hook failures" not in hcom("doctor", code=None)
    hcom("daemon", "start"), hcom("hook", "claude", "Stop", input="a new format")
    assert "hook failures" in hcom("doctor", code=None)
