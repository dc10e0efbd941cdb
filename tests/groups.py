"""Putting throwaway devices into one group, as a user would."""

from tests.brokers import free_port
from tests.devices import until


def broker_options(device, broker):
    """The options of `relay new` for a `relay.broker.Broker`, or for the embedded one."""
    if broker is None:
        return ["--listen", f"127.0.0.1:{free_port()}"]
    options = [word for url in broker.urls for word in ("--broker", url)]
    if broker.password:
        options += ["--username", broker.username, f"--password={broker.password}"]
    if broker.ca:
        (device.home / "ca.pem").write_text(broker.ca)
        options += ["--ca", "ca.pem"]
    return options


def form(devices, broker=None):
    """Make a group on the first of `devices`, a dict by name, and join the others to it."""
    (name, founder), *others = devices.items()
    options = broker_options(founder, broker)
    token = founder.json("relay", "new", "--device", name, *options)["token"]
    if len(others) > 1:
        token = founder.json("relay", "invite", "--uses", len(others))["token"]
    for name, device in others:
        device("relay", "join", token, "--device", name)
    settle(*devices.values())
    return token


def peers(device):
    return {peer["name"]: peer for peer in device.json("relay", "status")["devices"]}


def settle(*devices):
    """Wait until each of these devices sees the others online and up to date."""
    names = {device.json("relay", "status")["device"] for device in devices}
    for device in devices:

        def settled(device=device):
            ready = {
                n for n, peer in peers(device).items() if peer["online"] and not peer["backlog"]
            }
            return len(ready & names) == len(names) - 1

        until(settled, "the devices to catch up with each other")


def sees(device, *addresses):
    until(lambda: device.agents().keys() >= set(addresses), f"{addresses} to be listed")


def collect(device, name, count):
    """The texts of an agent's next `count` messages."""
    texts = []
    while len(texts) < count:
        texts += device.texts(name)
    return texts
