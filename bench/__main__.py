"""`python -m bench`: every benchmark that needs only this hcom, one after another.

It takes about an hour, and needs `mosquitto`, `tmux` and `claude` on PATH.
"""

import subprocess
import sys

RUNS = (
    ["local"],
    ["stalls"],
    ["across"],
    ["dialling"],
    ["hosting"],
    ["many_brokers"],
    ["files"],
    ["moves"],
    ["steering"],
    ["remote_control"],
    ["board"],
    ["teams"],
    ["usage"],
    ["dashboard"],
    ["web"],
    ["agents", "hooks"],
    ["agents", "wake"],
    ["soak"],
)

if sys.argv[1:]:
    sys.exit(__doc__)
failed = False
for module, *arguments in RUNS:
    print(f"== {module} {' '.join(arguments)}", flush=True)
    failed |= bool(subprocess.call([sys.executable, "-m", f"bench.{module}", *arguments]))
sys.exit(failed)
