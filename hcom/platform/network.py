"""What, on this system, is likely to keep other computers from a broker that runs here."""

import contextlib
import subprocess
import sys

_FIREWALLS = {
    "darwin": "To let others in, allow Python under Network > Firewall in System Settings.",
    "win32": "To let others in, allow Python in Windows Firewall on this network.",
}
WSL_NAT = (
    "WSL hides this machine from other computers. Host the group on another one, or set "
    "networkingMode=mirrored under [wsl2] in .wslconfig, restart WSL and make the group again."
)


def hosting_advice(system: str = sys.platform) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):  # Only WSL has this program.
        if subprocess.check_output(["wslinfo", "--networking-mode"], timeout=5).strip() == b"nat":
            return WSL_NAT
    return _FIREWALLS.get(system, "")
