"""The MQTT client: a lossy pipe to a broker, which knows nothing of what it carries."""

from relay.packets import BrokerMessage
from relay.transport.inspector import Inspector
from relay.transport.link import BrokerLink
from relay.transport.probing import Probe, probe, quickest
from relay.transport.proxy import hides_the_user

__all__ = [
    "BrokerLink",
    "BrokerMessage",
    "Inspector",
    "Probe",
    "hides_the_user",
    "probe",
    "quickest",
]
