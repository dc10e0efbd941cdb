"""Every failure that the relay reports, and what a user can do about it."""

from collections.abc import Sequence
from enum import Enum, IntEnum

LOST = "This device has lost its store, and is cut off until another member is online."


class Remedy(Enum):
    """A next step that each application may word in terms of its own commands and settings."""

    GIVE_LOGIN_APART = "Give them apart from the URL."
    CHECK_LOGIN = "Check both."
    GIVE_CA = "If a private authority signed it, give that one's certificate as the CA."
    REPLACE_CA = "Give it again."
    GIVE_CERT = "Give a certificate that the broker accepts, and its key."
    GIVE_BARE_HOST = "Give it with no scheme or port, as in broker.example.com."
    CHANGE_BROKER = "Allow that in its settings, or use another broker."
    CHOOSE_PORT = "Name one to listen on."
    LISTEN_ELSEWHERE = "Choose another address."
    CREATE_OR_JOIN = "Create one, or join one with a token."
    COPY_TOKEN = "Make an invite on a member and copy the whole token."
    GET_NEW_TOKEN = "Make a new token on a member."
    RETYPE_CODE = "Type it as the inviting device shows it."
    GET_NEW_CODE = "Make a new invite on a member."
    USE_TOKEN = "Use the invite's token instead."
    COPY_FINGERPRINT = "Copy all 26 characters from that device."
    GIVE_OTHER_FINGERPRINT = "Give the other device's."
    SEE_STATUS = "See the group's status."
    MAKE_ROOM = "Remove a device from it."
    LEAVE_FIRST = "Leave that one first."
    LEAVE_INSTEAD = "To take it out, leave the group."
    LEAVE_THERE = "Have it leave the group, which gives it a new fingerprint."
    JOIN_AGAIN = "Leave the group, then join again."
    REJOIN = "Leave the group, then join again with a new token."
    RESTORE_KEYS = "Restore the file, or move it away, leave the group and join again."
    START_NEW_GROUP = "Leave it, create another, and invite the devices again."
    REJOIN_AS_COPY = "Leave and join again. If that machine is not yours, also remove it."
    REMOVE_IF_COPIED = "If you did not make that copy, remove this device on another member."
    REMOVE_IF_STOLEN = "If {subject} is the one that was stolen, remove it."
    REMOVE_IF_UNMEANT = "If that was not meant, {subject} may be stolen: remove it."
    REMOVE_ELSEWHERE = "This device is out, but {subject} may still be in: ask another member."
    REJOIN_IF_HELD = "On the one that you hold, leave the group and join again."
    AWAIT_MEMBER = "It then recovers by itself. If no other is left, leave the group."
    CHECK_CHOICES = "Check what you chose on this device since the backup, which may be undone."
    UPDATE_THERE = "Mail to and from it waits until {subject} is updated."
    UPDATE_HERE = "Mail to and from it waits until this device is updated."
    UPDATE_INVITER = "Update the device that made it, and make a new one there."

    def after(self, cause: str, subject: str) -> str:
        return f"{cause} {self.value.format(subject=subject)}"


class RelayError(Exception):
    """Its text is for the user: the cause, then the next step, in one or two lines.

    `subject` is the device or file that it is about, where another wording would need that.
    """

    def __init__(self, cause: str, remedy: Remedy | None = None, subject: str = "") -> None:
        super().__init__(remedy.after(cause, subject) if remedy else cause)
        self.cause, self.remedy, self.subject = cause, remedy, subject


class BrokerError(RelayError):
    """A broker cannot be used."""


class BadUrl(BrokerError):
    """The text is not a broker's URL."""


class BadCa(BrokerError):
    """The CA file holds no usable certificate."""


class BadClientCertificate(BrokerError):
    """This device's certificate is unusable, missing or refused."""


class BadDestination(BrokerError):
    """The text does not name a machine for SSH."""


class ClearPassword(BrokerError):
    """The password would cross a network unencrypted."""


class UnknownHost(BrokerError):
    """The host name does not resolve."""


class Unreachable(BrokerError):
    """Nothing answers at the address, or it has stopped answering."""


class CutOff(Unreachable):
    """The broker ended a working connection or ignored a publish, as one with a rate limit does."""


class ProxyFailed(Unreachable):
    """The proxy is unusable or out of reach, or made no connection to the broker."""


class SshFailed(Unreachable):
    """ssh made no connection."""


class SshRefused(SshFailed):
    """It will make none until the user does something."""


class SshDenied(SshRefused):
    """The server accepted none of the user's keys."""


class UnfitBroker(BrokerError):
    """The broker lacks something that the relay needs."""


class NoUsableBroker(Unreachable):
    def __init__(self, failures: Sequence[BrokerError]) -> None:
        lines = ("None of the brokers can be used:", *sorted(map(str, failures)))
        super().__init__("\n  ".join(lines))
        self.failures = failures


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


class Refusal(IntEnum):
    """Why a broker that knows the roster refused a login. MQTT leaves these CONNACK codes free."""

    NEEDS_KEY = 0x40
    BAD_SIGNATURE = 0x41
    STRANGER = 0x42
    REMOVED = 0x43
    INVITE_EXPIRED = 0x44
    INVITE_REVOKED = 0x45


_REFUSALS = {
    Refusal.NEEDS_KEY: ("it logs each device in by its own key", None),
    Refusal.BAD_SIGNATURE: ("it serves another group", None),
    Refusal.STRANGER: ("its host has not heard of this device, or of its inviter", None),
    Refusal.REMOVED: ("its host says that this device was removed from the group", Remedy.REJOIN),
    Refusal.INVITE_EXPIRED: ("the token has expired", Remedy.GET_NEW_TOKEN),
    Refusal.INVITE_REVOKED: ("the token was revoked or cancelled", Remedy.GET_NEW_TOKEN),
}


class KeyRefused(LoginRefused):
    """A broker that knows the roster refused this device. That is only its host's word."""

    def __init__(self, address: str, why: Refusal) -> None:
        reason, remedy = _REFUSALS[why]
        super().__init__(f"{address} refused the login: {reason}.", remedy)
        self.why = why


class AccessDenied(BrokerError):
    """The broker's ACL keeps this user out of the relay's topics."""


class BadBrokerList(RelayError):
    """The group's list of brokers cannot be changed in that way."""


class LastBroker(BadBrokerList):
    """The group would be left with no broker."""


class BadListen(RelayError):
    """The text is not an address to listen on."""


class EmbeddedBrokerError(RelayError):
    """The embedded broker cannot start."""


class PortTaken(EmbeddedBrokerError):
    """Another program listens on the embedded broker's port."""


class BrokerConfigError(RelayError):
    """The broker's files cannot be written."""


class PresenceTooLarge(RelayError):
    """The presence does not fit in a frame."""


class BadFingerprint(RelayError):
    """The text is not a device's fingerprint."""


class FolderInUse(RelayError):
    """Another `SqliteHost` has it open."""


class BadKeyFile(RelayError):
    """This device's key file cannot be used."""


class NewerKeyFile(BadKeyFile):
    """The key file is in a later format than this version reads."""


class JoinRefused(RelayError):
    """The inviting device did not admit this one."""


class TooManyInvites(RelayError):
    """This device has as many open invites as it can remember."""


class EventTooLarge(RelayError):
    """The body of an event or a direct message is over the limit."""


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


class NotAToken(BadToken):
    """The text holds nothing that looks like a token."""


class NewerToken(BadToken):
    """The token is in a later format than this version reads."""


class OlderToken(BadToken):
    """The token is in an earlier format than this version reads."""


class ExpiredToken(BadToken):
    """The token's deadline has passed."""


class CodeError(RelayError):
    """A short code cannot be offered or used."""


class BadCode(CodeError):
    """The text is not a short code. Nothing was sent, so nothing is spent."""


class CodeNotFound(CodeError):
    """No device on this network offers a code with that number."""


class AmbiguousCode(CodeError):
    """Several devices offer a code with that number, so none was tried."""


class WrongCode(CodeError):
    """The words were not the inviter's, and the try has spent its code."""


class ClosedCode(CodeError):
    """The code was used, spent, revoked or expired before this try."""
