"""A real SSH server on loopback, and an `ssh` that knows only the files made here.

`ssh` finds ~/.ssh by the password database, whatever HOME says. So `.bin` holds a wrapper that
names our config: put that folder first on PATH. The server's alias is `far`.
"""

import contextlib
import getpass
import os
import shlex
import shutil
import subprocess

import psutil

from tests.brokers import HOST, Server, accepts, free_port, program
from tests.devices import alive, until

# Found before any test has put a wrapper on PATH.
SSH = shutil.which("ssh")


class Sshd(Server):
    """`settings` are lines of sshd_config. A command runs in `shell`, with `.home` as its HOME."""

    def __init__(self, directory, settings="", shell="/bin/sh"):
        super().__init__(directory)
        sshd, here = program("sshd"), self.directory
        self.home, self.bin, self.key = here / "home", here / "bin", here / "user_key"
        self.known_hosts, self._helpers = here / "known_hosts", []
        self.home.mkdir(), self.bin.mkdir()
        for key in (self.key, here / "host_key"):
            keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key]
            subprocess.run(keygen, check=True)
        self.known_hosts.write_text(f"[{HOST}]:{self.port} {(here / 'host_key.pub').read_text()}")
        far = f"HOME={self.home} HCOM_DIR={self.home}/.hcom SHELL={shell} LANG=C.UTF-8"
        (here / "sshd_config").write_text(
            f"{settings}\nListenAddress {HOST}:{self.port}\nHostKey {here}/host_key\nPidFile none\n"
            f"AuthorizedKeysFile {self.key}.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"SetEnv HOME={self.home} ZDOTDIR={self.home}\nForceCommand cd {self.home} && exec "
            f'env -i {far} PATH=/usr/bin:/bin:{self.home}/path {shell} -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        self.command = [sshd, "-D", "-e", "-f", here / "sshd_config"]
        if os.getuid() == 0:  # Root's sshd needs this, and only its service would make it.
            os.makedirs("/run/sshd", 0o755, exist_ok=True)
        self.ssh = self.bin / "ssh"
        self.ssh.write_text(f'#!/bin/sh\nexec {SSH} -F {shlex.quote(str(here / "config"))} "$@"\n')
        self.ssh.chmod(0o755)
        self.configure()

    def configure(self, lines="", key=True):
        """Write the client's config, with these lines first. Without `key`, it needs an agent."""
        identity = self.key if key else "none"
        (self.directory / "config").write_text(
            f"{lines}\nHost *\nHostName {HOST}\nPort {self.port}\nUser {getpass.getuser()}\n"
            f"IdentityFile {identity}\nUserKnownHostsFile {self.known_hosts}\n"
            "GlobalKnownHostsFile /dev/null\nUpdateHostKeys no\n"
            # The default exchange takes a tenth of a second of processor time.
            "KexAlgorithms curve25519-sha256\n"
        )

    def spawn(self, *argv):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._helpers.append(subprocess.Popen(list(map(str, argv)), env={}, **quiet))
        return self._helpers[-1]

    def agent(self):
        """The socket of a new ssh-agent that holds the key."""
        path = self.directory / f"a{len(self._helpers)}"
        self.spawn(program("ssh-agent"), "-D", "-a", path)
        add = [program("ssh-add"), "-q", self.key]
        until(lambda: not subprocess.run(add, env={"SSH_AUTH_SOCK": path}).returncode)
        return path

    def socks(self):
        """The port of a SOCKS server that leads through this one."""
        port = free_port()
        self.spawn(self.ssh, "-N", "-D", f"{HOST}:{port}", "far")
        until(lambda: accepts(port))
        return port

    def clients(self):
        """The ssh processes that use our config, whoever started them."""
        config = str(self.directory / "config")
        found = psutil.process_iter(["cmdline"])
        return [
            each for each in found if config in (each.info["cmdline"] or ()) and alive(each.pid)
        ]

    def sessions(self):
        """The server's processes for the connections that are open."""
        return psutil.Process(self.process.pid).children(recursive=True) if self.process else []

    def stop(self):
        for helper in self._helpers:
            helper.kill()
            helper.wait()
        for session in self.sessions():
            with contextlib.suppress(psutil.Error):
                if session.name().startswith("sshd"):
                    session.kill()
        super().stop()
