import subprocess

from tests.devices import PATIENCE_S
from tests.systems import frozen, needs_sh


def complete(device, *words):
    script = (
        'eval "$(hcom completion bash)"; COMP_WORDS=(hcom "$@"); COMP_CWORD=$#; '
        '_hcom_completion hcom; echo "${COMPREPLY[@]}"'
    )
    command = ["bash", "-c", script, "bash", *words]
    return subprocess.check_output(command, env=device.env, text=True, timeout=PATIENCE_S).split()


@needs_sh
def test_bash_completes_commands_and_agents_without_starting_a_daemon(hcom):
    assert complete(hcom, "liste") == ["listen"]
    assert complete(hcom, "listen", "--name", "n") == []
    assert hcom.daemon_pid() is None
    hcom("start", "--as", "nova", "--tag", "dev")
    assert complete(hcom, "listen", "--name", "d") == ["dev-nova"]
    assert complete(hcom, "send", "@d") == ["@dev", "@dev-nova"]
    with frozen(hcom.daemon_pid()):
        assert complete(hcom, "send", "@a") == ["@all"]
