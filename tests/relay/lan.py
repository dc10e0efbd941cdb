"""Machines on one emulated LAN, each a Python process in a network namespace of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Runs each line of code that it is sent, and answers with the value of a last expression.
_MACHINE = """
import ast, json, sys
names = {}
print("null", flush=True)
for line in sys.stdin:
    tree = ast.parse(json.loads(line))
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else ast.Constant(None)
    try:
        exec(compile(tree, "", "exec"), names)
        answer = eval(ast.unparse(last), names)
    except Exception as error:
        answer = {"raised": type(error).__name__, "text": str(error)}
    print(json.dumps(answer, default=str), flush=True)
"""


class NoNamespaces(Exception):
    """This machine cannot make them."""


class Raised(Exception):
    """A machine's code raised an exception, whose class and text these are."""


def _program(name):
    if not (found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")):
        raise NoNamespaces(f"{name} is not installed")
    return found


class Machine:
    def __init__(self, prefix):
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-c", _MACHINE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
        )
        if not self.process.stdout.readline():
            self.close()
            raise NoNamespaces("this user may not make a network namespace")
        assert os.readlink(f"/proc/{self.process.pid}/ns/net") != os.readlink("/proc/self/ns/net")

    def __call__(self, code, /, **values):
        given = "".join(f"{name} = {value!r}\n" for name, value in values.items())
        print(json.dumps(given + code), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if isinstance(answer, dict) and "raised" in answer:
            raise Raised(f"{answer['raised']}: {answer['text']}")
        return answer

    def ip(self, *commands):
        code = "import subprocess; subprocess.run(argv, input=batch, text=True, check=True)"
        self(code, argv=[_program("ip"), "-batch", "-"], batch="\n".join(commands))

    def move(self, address):
        self.address = address
        self.ip("addr flush dev eth0", f"addr add {address}/24 dev eth0")
        self("here = [address]", address=address)

    def close(self):
        """Its children end with it, as their stdin closes."""
        self.process.kill()
        self.process.communicate()


class Lan:
    def __init__(self):
        if sys.platform != "linux":
            raise NoNamespaces("network namespaces need Linux")
        as_user = os.geteuid() != 0
        unshare = [_program("unshare"), "--net"]
        self._user = ["--user", "--preserve-credentials"] if as_user else []
        self._switch = Machine([*unshare, *(["--map-root-user"] if as_user else [])])
        self._machines = []
        inside = [_program("nsenter"), f"--target={self._switch.process.pid}", "--net"]
        self._prefix = inside + self._user + unshare
        try:
            self._switch.ip("link add lan type bridge mcast_snooping 0", "link set lan up")
        except (Raised, NoNamespaces) as error:
            self.close()
            raise NoNamespaces(f"cannot make a bridge: {error}") from None

    def machine(self):
        """It has `from relay import *` done, and its addresses in `here`."""
        machine = Machine(self._prefix)
        self._machines.append(machine)
        number = len(self._machines)
        self._switch.ip(
            f"link add v{number} type veth peer name eth0 netns {machine.process.pid}",
            f"link set v{number} master lan up",
        )
        machine.ip("link set lo up", "link set eth0 up")
        machine.move(f"10.1.0.{number}")
        machine("from relay import *")
        return machine

    def entering(self, machine):
        """What to put before a command, to run it on that machine."""
        return [_program("nsenter"), f"--target={machine.process.pid}", "--net", *self._user]

    def close(self):
        for machine in (*self._machines, self._switch):
            machine.close()
