"""Whose program is at the other end of a TCP connection within this computer."""

import contextlib
import enum
import functools
import itertools
import os
import socket
import struct
import sys

import psutil

Address = tuple[str, int]

# From linux/netlink.h, sock_diag.h and tcp_states.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
# Of the header and an inet_diag_msg: the message's type, and the socket's state, uid and inode.
_ANSWER = struct.Struct("=4xH10x xB62xII")
# A browser makes all of its connections from one process, which is asked first.
_last_found: list[psutil.Process] = []


class Owner(enum.Enum):
    THIS_USER = enum.auto()
    ANOTHER_USER = enum.auto()
    # The system does not say, or relays the connection itself, as WSL does.
    UNKNOWN = enum.auto()


def owner(client: Address, server: Address) -> Owner:
    """Of the socket at `client`. It can take as long as a walk through all processes."""
    if sys.platform == "linux":
        uid = _uid_by_kernel(client, server)
        if uid == os.geteuid():
            return Owner.THIS_USER
        return Owner.ANOTHER_USER if uid else Owner.UNKNOWN
    return Owner.THIS_USER if is_held_by_own_process(client, server) else Owner.UNKNOWN


def is_held_by_own_process(client: Address, server: Address) -> bool:
    me = functools.cache(psutil.Process().username)

    def holds(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            sockets = process.net_connections("tcp") if process.username() == me() else ()
            return any((each.laddr, each.raddr) == (client, server) for each in sockets)
        return False

    candidates = itertools.chain(_last_found[:], psutil.process_iter())
    if found := next(filter(holds, candidates), None):
        _last_found[:] = [found]
    return bool(found)


if sys.platform == "linux":

    def _uid_by_kernel(client: Address, server: Address) -> int | None:
        """psutil gives no socket's user, and cannot see into sshd or a sandboxed browser."""
        family = socket.AF_INET6 if ":" in client[0] else socket.AF_INET
        with (
            contextlib.suppress(OSError, struct.error),
            socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
        ):
            hosts = (socket.inet_pton(family, host) for host, _ in (client, server))
            # An inet_diag_req_v2 for one socket, in any state and with any cookie.
            wanted = struct.pack("=BB2xi", family, socket.IPPROTO_TCP, -1)
            wanted += struct.pack("!HH16s16s", client[1], server[1], *hosts)
            wanted += struct.pack("=Iq", socket.if_nametoindex("lo"), -1)
            header = struct.pack("=IHH8x", 16 + len(wanted), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
            kernel.send(header + wanted)
            kind, state, uid, inode = _ANSWER.unpack_from(kernel.recv(4096))
            # A closed socket is shown as root's, and for one that has gone a listener can be.
            if kind == _SOCK_DIAG_BY_FAMILY and inode and state != _TCP_LISTEN:
                return int(uid)
        return None
