"""Brokers of our own: one that runs as a child process, and the files for a Mosquitto."""

from relay.brokers.embedded import EmbeddedBroker, default_listen
from relay.brokers.embedded.orders import BrokerRoster
from relay.brokers.mosquitto import write_config

__all__ = ["BrokerRoster", "EmbeddedBroker", "default_listen", "write_config"]
