"""Finding and running hcom on another machine, through the real sshd."""

import re

import pytest

from hcom.devices import ssh
from hcom.errors import BadInput, HcomError
from relay.errors import SshDenied
from tests.brokers import program
from tests.devices import HCOM

AWKWARD = ["it's a; b", "$HOME `x` \\ * !", "caf\u00e9"]
ECHO = """[ "$1" = relay ] && exec echo '  broker-config  Write the files.'
printf '%s\\n' "$@"; cat; echo complaint >&2; exit 3"""


@pytest.fixture(autouse=True)
def no_hcom_of_this_machines(monkeypatch):
    monkeypatch.setattr(ssh, "_FIND_IN_SH", re.sub(r" /\S+/hcom", "", ssh._FIND_IN_SH))


def install(sshd, place, script):
    path = sshd.home / place
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def passes_everything_on(far):
    result = far.run(AWKWARD, secret="token\nline two")
    assert (result.code, result.errors) == (3, "complaint")
    assert result.output.splitlines() == [*AWKWARD, "token", "line two"]


def test_it_is_found_off_the_path_and_past_another_program_of_its_name(new_sshd):
    sshd = new_sshd()
    with pytest.raises(HcomError, match=r"not installed on far\.\n.*uv tool install"):
        ssh.find_hcom("far")
    install(sshd, "path/hcom", "echo '  connect  Join.'")
    with pytest.raises(HcomError, match="path/hcom is another program"):
        ssh.find_hcom("far")
    real = install(sshd, ".local/bin/hcom", f'exec {HCOM} "$@"')
    far = ssh.find_hcom("far", needs="join")
    assert far.path == str(real) and far.run(["--version"]).output.startswith("hcom ")
    with pytest.raises(HcomError, match=f"too old. Run `{real} update`"):
        ssh.find_hcom("far", needs="something-new")


def test_only_a_noisy_profile_knows_where_it_is(new_sshd, tmp_path):
    (shell := tmp_path / "shell").write_text('#!/bin/sh\nprintf welcome\nexec /bin/sh "$@"\n')
    shell.chmod(0o755)
    sshd = new_sshd(shell=shell)
    sshd.configure("RemoteCommand tmux attach\nRequestTTY force")
    install(sshd, "my env/hcom", ECHO)
    (sshd.home / ".profile").write_text('echo hello; PATH="$HOME/my env:$PATH"\n')
    far = ssh.find_hcom("far")
    passes_everything_on(far)
    with pytest.raises(BadInput):
        far.run(["two\nlines"])


def test_a_machine_with_powershell_and_no_sh(new_sshd, tmp_path):
    (shell := tmp_path / "cmd").write_text('#!/bin/sh\ncase $2 in sh*) exit 1;; esac\neval "$2"\n')
    shell.chmod(0o755)
    sshd = new_sshd(shell=shell)
    with pytest.raises(HcomError, match="neither sh nor PowerShell"):
        ssh.find_hcom("far")
    quiet = "POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off"
    line = f'{quiet} DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 exec {program("pwsh")} "$@"'
    install(sshd, "path/powershell", line)
    install(sshd, ".local/bin/hcom.exe", ECHO)
    passes_everything_on(ssh.find_hcom("far"))


def test_a_command_that_hangs_floods_or_is_refused(new_sshd):
    sshd = new_sshd()
    install(sshd, "path/hcom", f'[ "$1" = flood ] && exec yes\n[ "$1" = hang ] && sleep 5\n{ECHO}')
    far = ssh.find_hcom("far")
    with pytest.raises(HcomError, match="did not finish"):
        far.run(["hang"], timeout=0.2)
    with pytest.raises(HcomError, match="cut off"):
        far.run(["flood"])
    sshd.configure(key=False)
    with pytest.raises(SshDenied):
        far.run(["status"])
    assert not sshd.clients()
