import subprocess
import sys

import pytest

from tests.devices import PATIENCE_S


@pytest.mark.parametrize("module", ["claude.headless", "qwen.steering"])
def test_a_child_whose_tool_ended_before_it_began_ends_with_no_daemon(hcom, tmp_path, module):
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        (folder := tmp_path / "run").mkdir()
    argv = [sys.executable, "-m", f"hcom.tools.{module}", str(gone.pid), str(folder)]
    done = subprocess.run(argv, env=hcom.env, stdin=subprocess.DEVNULL, timeout=PATIENCE_S)
    assert done.returncode == 0
