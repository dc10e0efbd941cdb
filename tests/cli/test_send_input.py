"""Text together with a pipe, and a first word that may be a mistyped name."""

import subprocess
import sys

import pytest

from hcom.errors import BadInput
from hcom.platform.pipes import first_byte_wait
from tests.brokers import program
from tests.chat.people import computers
from tests.devices import PATIENCE_S, until
from tests.systems import WINDOWS

DIFF = "@@ -1 +1 @@\n-@luna\n+b\n"


@pytest.mark.skipif(WINDOWS, reason="it is about a Unix shell")
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_commands_own_input_follows_the_text_and_a_loops_is_left_alone(hcom, shell):
    hcom.join("nova", "luna")
    (hcom.home / "diff").write_text(DIFF)
    script = """
        (sleep 0.5; cat diff) | hcom send '@nova slow'
        hcom send @nova file $OPTION < diff
        true | hcom send @nova empty
        printf '1\\n2\\n' | while read line; do hcom send @nova "piped $line"; done
        while read line; do hcom send -q @nova read; done < diff
        hcom send @nova idle
        true
    """
    # dash makes a redirection its own standard input while the command runs.
    env = hcom.env | {"OPTION": "--file=-" if shell == "sh" else ""}
    argv = [program(shell), "-ec", script]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, env=env, cwd=hcom.home, text=True, **streams) as run:
        assert run.wait(4 * PATIENCE_S) == 0
        assert "add --file -" in run.stderr.read()
    own = [f"@nova slow\n\n{DIFF}", f"file\n\n{DIFF}", "empty"]
    assert hcom.texts("nova") == [*own, "piped 1", "piped 2", *["read"] * 3, "idle"]
    assert hcom.mail("luna", wait=0) == []


@pytest.mark.skipif(sys.platform != "linux", reason="it is about dash, and what Linux tells")
def test_no_input_is_left_out_in_silence(hcom):
    hcom.join("nova")
    (hcom.home / "diff").write_text(DIFF)

    def run(script):
        argv = [program("dash"), "-c", f"{script} && true"]
        options = {"env": hcom.env, "cwd": hcom.home, "stdin": subprocess.DEVNULL}
        return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE_S, **options)

    refused = run("hcom send -q @nova redirected < diff")
    assert refused.returncode == 1 and "nothing was sent. To send it, add --file" in refused.stderr
    document = run("{ hcom send -q @nova document <<END\nthe text\nEND\n}")
    assert document.returncode == 1 and "nothing was sent" in document.stderr
    (hcom.home / "script").write_text("hcom send -q @nova script; true")
    assert run("echo line | dash script").returncode == 0
    assert "left out" in run("cat diff | { hcom send -q @nova held; true; }").stderr
    slow = "until [ -e sent ]; do sleep 0.05; done | { hcom send -q @nova coming; touch sent; }"
    assert "left out" in run(slow).stderr
    assert run("{ read line; hcom send -q @nova loop; } < diff").stderr == ""

    writer = subprocess.Popen(["sh", "-c", "sleep 1; cat diff"], cwd=hcom.home, stdout=-1)
    with writer:
        hcom("send", "@nova", "slow", stdin=writer.stdout)
    assert hcom.texts("nova") == ["script", "held", "coming", "loop", f"slow\n\n{DIFF}"]
    assert "left out" in run("echo more | hcom send -q @nova both --file diff").stderr


def test_a_programs_pipe_is_read_unless_it_is_idle(hcom):
    hcom.join("nova")
    idle = hcom.spawn("send", "-q", "@nova", "idle", stdin=subprocess.PIPE)
    assert idle.wait(PATIENCE_S) == 0, idle.stderr.read()
    assert "left out" in idle.stderr.read()
    (hcom.home / "diff").write_bytes(DIFF.encode())
    with open(hcom.home / "diff") as file:
        hcom("send", "@nova", "given", stdin=file)
    hcom("send", "@nova", "named", "--file", "diff")
    assert hcom.texts("nova") == ["idle", f"given\n\n{DIFF}", f"named\n\n{DIFF}"]
    assert "meant for nova" in hcom.fails("send", "nov", "hi")


@pytest.mark.skipif(sys.platform != "linux", reason="it is about what Linux tells")
def test_a_program_is_given_time_to_write_unless_it_is_asleep():
    start = "import subprocess as s; child = s.Popen('cat'); print(child.pid, flush=True)"
    for then, waits in ("child.wait()", False), ("while child.poll() is None: pass", True):
        argv = [sys.executable, "-c", f"{start}\n{then}"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
            pid = int(starter.stdout.readline())
            until(lambda pid=pid, waits=waits: bool(first_byte_wait(pid)) == waits)


def test_a_mistyped_name_is_no_broadcast_and_a_sentence_is(tmp_path):
    with computers(tmp_path, "laptop") as (laptop,):
        laptop.start("nova")
        laptop.hub.agents.stop(laptop.start("luna"))
        for word in "nvoa", "Nva", "novaa", "nofa", "nvoa:laptop", "luna", "lnua":
            with pytest.raises(BadInput, match="looks meant for"):
                laptop.send(f"{word} hi", first_word_apart=True)
        with pytest.raises(BadInput, match="meant for nova"):
            laptop.send("nvoa, hi")
        for words, apart in ("now go", True), ("no more", True), ("nota bene", False):
            assert laptop.send(words, first_word_apart=apart).recipients
