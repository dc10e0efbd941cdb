"""The files for a Mosquitto of the user's own, as docker-compose.yml mounts them.

DIR is closed to other users (0700), which is what protects the key. DIR/config, inside it, is
readable by all, because the container's user has another uid than the files' owner. A bind mount
of DIR/config gives that user the files without a path through DIR.
"""

import base64
import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from relay.address import DEFAULT_USERNAME, MAX_PACKET, MAX_URLS, Broker, is_host
from relay.brokers import credentials
from relay.brokers.credentials import CERTIFICATE_FILE, KEY_FILE, own_hosts
from relay.errors import BrokerConfigError, Remedy

CONFIG_FOLDER = "config"
# The password is 128 random bits, so stretching adds nothing. This is mosquitto_passwd's count.
HASH_ROUNDS = 101

_CONF = """\
# Mosquitto 2 for hcom. The paths are those inside the container.
listener {port}
certfile /mosquitto/config/{certificate}
keyfile /mosquitto/config/{key}

allow_anonymous false
password_file /mosquitto/config/passwords
acl_file /mosquitto/config/acl

# Mail for devices that are away is held as retained messages, so keep them over a restart.
persistence true
persistence_location /mosquitto/data/
autosave_interval 30

# Without this, a message can wait 40 ms for the acknowledgement of the one before it.
set_tcp_nodelay true

# hcom's frames are at most 64 KiB. A device that returns gets a page from each sender at once.
max_packet_size {max_packet}
max_queued_messages 10000
max_queued_bytes 67108864

log_dest stdout
"""


def write_config(directory: Path, hosts: Sequence[str], port: int = 8883) -> Broker:
    """Write everything under `directory`, for clients that reach the broker at `hosts`.

    With no hosts, this machine's addresses are used. Only the result holds the password.
    """
    hosts = list(dict.fromkeys(host.strip("[]").lower() for host in hosts)) or own_hosts()
    for host in hosts:
        if not is_host(host):
            raise BrokerConfigError(
                f"{host!r} is not a host name or address.", Remedy.GIVE_BARE_HOST
            )
    if len(hosts) > MAX_URLS:
        raise BrokerConfigError(f"Give at most {MAX_URLS} hosts.")
    if not 1 <= port <= 65535:
        raise BrokerConfigError(f"The port must be from 1 to 65535, not {port}.")
    certificate, key = credentials.make_certificate(hosts)
    password = credentials.make_password()
    files = {
        CERTIFICATE_FILE: certificate,
        KEY_FILE: key,
        "passwords": f"{DEFAULT_USERNAME}:{_hash(password)}\n",
        "acl": f"user {DEFAULT_USERNAME}\ntopic readwrite hcom/#\n",
        "mosquitto.conf": _CONF.format(
            port=port, certificate=CERTIFICATE_FILE, key=KEY_FILE, max_packet=MAX_PACKET
        ),
    }
    try:
        _write(directory, files)
    except OSError as error:
        raise BrokerConfigError(f"Cannot write to {directory}: {error.strerror}.") from None
    return credentials.pinned_broker(hosts, port, certificate, password)


def _write(directory: Path, files: dict[str, str]) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise BrokerConfigError(
            f"{directory} is not empty, and a new certificate would lock out the devices that use "
            "an old one. Name a new folder, or remove this one first."
        )
    directory.chmod(0o700)
    config = directory / CONFIG_FOLDER
    config.mkdir()
    try:
        config.chmod(0o755)
        for name, text in files.items():
            credentials.write_new(config / name, text, 0o644)
    except OSError:
        shutil.rmtree(config, ignore_errors=True)
        raise


def _hash(password: str) -> str:
    """Mosquitto's format 7: PBKDF2 with SHA-512."""
    salt = os.urandom(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ROUNDS)
    return f"$7${HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"
