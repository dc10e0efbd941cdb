"""A Windows device in a group with a Linux one. `.ci/run` runs this through `.ci/wine/run`."""

import os
import subprocess

import pytest

from tests import groups
from tests.devices import Device
from tests.systems import WINE

pytestmark = pytest.mark.skipif(
    WINE or "WINEPREFIX" not in os.environ, reason="it runs on Linux, beside a Wine prefix"
)


@pytest.fixture
def windows(tmp_path):
    # Wine's own services would keep the pipes of whichever command started them.
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["wineserver", "--persistent"], check=True, **quiet)
    subprocess.run(["wine", "wineboot"], check=True, **quiet)
    # So would the daemon, as Wine hands the standard error of Linux to every descendant.
    wine = ["bash", "-c", 'exec wine "$@" 2> >(exec cat >>stderr 2>&1)', "wine"]
    device = Device(tmp_path / "windows", prefix=wine, executable="hcom.exe")
    device.env |= {name: value for name, value in os.environ.items() if name.startswith("WINE")}
    device.env["HCOM_DIR"] = f"Z:{device.dir}"
    yield device
    device("daemon", "stop")
    subprocess.run(["wineserver", "--kill"], check=True)
    subprocess.run(["wineserver", "--wait"], check=True)
    assert " ERROR " not in device.log(), device.log()


def test_windows_hosts_a_group_and_talks_with_linux(windows, hcom):
    groups.form({"windows": windows, "linux": hcom})
    windows.join("nova"), hcom.join("luna")
    groups.sees(hcom, "nova:windows"), groups.sees(windows, "luna:linux")
    words = 'caf\u00e9 \U0001f680 "a&b" 100%\nsecond line'
    hcom("send", "@nova", "--", words), windows("send", "@luna", "--", words)
    assert windows.texts("nova") == hcom.texts("luna") == [words]
