"""Two network namespaces, joined by a link with a rate and a delay. Real TCP runs over it.

Run as a script in the near one, this carries the packets between the link's two TUN devices.
"""

import contextlib
import fcntl
import heapq
import os
import select
import struct
import subprocess
import sys
import time

from tests.devices import until

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
# A router's buffer. It is deep, so that a sender which fills it shows as delay.
BUFFER_S = 1.0


class SlowLink(contextlib.ExitStack):
    """`near` and `far` are the prefixes that run a command at each end."""

    address = "10.9.0.1"  # Of the near end.

    def __init__(self, kbit, round_trip_ms):
        super().__init__()
        self._shape = str(kbit * 125), str(round_trip_ms / 2000)

    def __enter__(self):
        super().__enter__()
        carrier = self._in_a_new_namespace(sys.executable, "-m", __name__, *self._shape)
        holder = self._in_a_new_namespace("cat")
        self.near, self.far = (["nsenter", "-t", str(each.pid), "-n"] for each in (carrier, holder))
        carrier.stdout.readline()
        subprocess.run(
            [*self.near, "ip", "link", "set", "far", "netns", str(holder.pid)], check=True
        )
        for inside, name, address in (
            (self.near, "near", self.address),
            (self.far, "far", "10.9.0.2"),
        ):
            script = f"ip addr add {address}/24 dev {name} && ip link set {name} up txqueuelen 5000"
            subprocess.run([*inside, "sh", "-c", f"ip link set lo up && {script}"], check=True)
        return self

    def _in_a_new_namespace(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen(["unshare", "--net", *command], **pipes))
        self.callback(process.kill)
        until(
            lambda: os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        )
        return process


def carry(rate, delay):
    """Until standard input closes. `rate` is in bytes a second, each way."""
    near, far = ends = [os.open("/dev/net/tun", os.O_RDWR) for _ in range(2)]
    for end, name in zip(ends, (b"near", b"far"), strict=True):
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH", name, TUN_WITHOUT_HEADER))
    print(flush=True)
    queue, busy = [], dict.fromkeys(ends, 0.0)
    while True:
        while queue and queue[0][0] <= time.monotonic():
            _, end, packet = heapq.heappop(queue)
            with contextlib.suppress(OSError):  # That side is not up yet.
                os.write(end, packet)
        wait = max(0, queue[0][0] - time.monotonic()) if queue else None
        for end in select.select([0, *ends], [], [], wait)[0]:
            if not end:
                return
            packet, now = os.read(end, 2000), time.monotonic()
            if busy[end] - now < BUFFER_S:
                busy[end] = max(now, busy[end]) + len(packet) / rate
                heapq.heappush(queue, (busy[end] + delay, near + far - end, packet))


if __name__ == "__main__":
    carry(*map(float, sys.argv[1:]))
