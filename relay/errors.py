"""Every failure that the relay reports, one class for each."""


class RelayError(Exception):
    """Its text is for the user: the cause, then the next step, in one or two lines."""


class BrokerError(RelayError):
    """A broker cannot be used."""


class BadUrl(BrokerError):
    """The text is not a broker's URL."""


class BadCa(BrokerError):
    """The CA file holds no usable certificate."""


class ClearPassword(BrokerError):
    """The password would cross a network unencrypted."""


class UnknownHost(BrokerError):
    """The host name does not resolve."""


class Unreachable(BrokerError):
    """Nothing answers at the address, or it has stopped answering."""


class WrongProtocol(BrokerError):
    """Something answers, but not in the URL's protocol."""


class TlsNotOffered(WrongProtocol):
    """TLS was spoken to a plain port."""


class TlsExpected(WrongProtocol):
    """A plain connection was dropped unanswered, as a TLS port does."""


class BadCertificate(BrokerError):
    """The broker did not prove who it is."""


class UntrustedCertificate(BadCertificate):
    """No trusted authority signed the certificate."""


class WrongCertificateName(BadCertificate):
    """The certificate is for another host."""


class ExpiredCertificate(BadCertificate):
    """The certificate is outside its dates."""


class PinMismatch(BadCertificate):
    """The certificate is not the one that the URL pins."""


class LoginRefused(BrokerError):
    """The broker rejected the user name or password."""


class AccessDenied(BrokerError):
    """The broker's ACL keeps this user out of the relay's topics."""


class BadListen(RelayError):
    """The text is not an address to listen on."""


class EmbeddedBrokerError(RelayError):
    """The embedded broker cannot start."""


class BrokerConfigError(RelayError):
    """The broker's files cannot be written."""


class PresenceTooLarge(RelayError):
    """The presence does not fit in a frame."""


class BadFingerprint(RelayError):
    """The text is not a device's fingerprint."""


class BadKeyFile(RelayError):
    """This device's key file cannot be used."""


class TooManyInvites(RelayError):
    """This device has as many open invites as it can remember."""


class EventTooLarge(RelayError):
    """The event's body is over the limit."""


class NotAMember(RelayError):
    """This device, or the one named, is not a member of the group."""


class CannotTrust(RelayError):
    """That device can never be paired with this one."""


class NoGroup(RelayError):
    """This device is in no group."""


class AlreadyInGroup(RelayError):
    """This device must leave its group before it enters another."""


class BadRelayId(RelayError):
    """The text cannot be a group's id."""


class BadName(RelayError):
    """The name is malformed, or another device has it."""


class RosterFull(RelayError):
    """The group's membership history has reached its limit."""


class BadToken(RelayError):
    """The token cannot be made or used."""


class NewerToken(BadToken):
    """The token is in a later format than this version reads."""


class ExpiredToken(BadToken):
    """The token's deadline has passed."""
