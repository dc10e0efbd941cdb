"""Who may use a file on Windows, which keeps a list of that where Unix has a mode."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

assert sys.platform == "win32"

import pywintypes  # noqa: E402
import win32api  # noqa: E402
import win32security as security  # noqa: E402

_ADMINISTRATORS = "S-1-5-32-544"
# Besides those, who can take any file: the system, and two names for a file's own owner.
_HARMLESS = (_ADMINISTRATORS, "S-1-5-18", "S-1-3-0", "S-1-3-4")
_OWNER, _LIST = security.OWNER_SECURITY_INFORMATION, security.DACL_SECURITY_INFORMATION


@functools.cache
def user() -> str:
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    return _name(security.GetTokenInformation(token, security.TokenUser)[0])


def _name(sid: Any) -> str:
    return str(security.ConvertSidToStringSid(sid))


@contextlib.contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        raise OSError(0, error.strerror, path, error.winerror) from None


def _describe(path: str) -> Any:
    with _as_os_error(path):
        return security.GetNamedSecurityInfo(path, security.SE_FILE_OBJECT, _OWNER | _LIST)


def is_ours(path: str) -> bool:
    """What an elevated shell makes belongs to the administrators. On FAT, nothing has an owner."""
    owner = _describe(path).GetSecurityDescriptorOwner()
    return owner is not None and _name(owner) in (user(), _ADMINISTRATORS)


def admits_others(path: str) -> bool:
    if (rules := _describe(path).GetSecurityDescriptorDacl()) is None:  # No list admits everyone.
        return True
    entries = (rules.GetAce(index) for index in range(rules.GetAceCount()))
    return any(
        kind == security.ACCESS_ALLOWED_ACE_TYPE and _name(sid) not in (user(), *_HARMLESS)
        for (kind, _), *_, sid in entries
    )


def shut_out_others(folder: str) -> None:
    """It stops inheriting from above. What it holds, now or later, inherits from it."""
    wanted = security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"D:P(A;OICI;FA;;;{user()})(A;OICI;FA;;;SY)", security.SDDL_REVISION_1
    )
    parts = _LIST | security.PROTECTED_DACL_SECURITY_INFORMATION
    rules = wanted.GetSecurityDescriptorDacl()
    with _as_os_error(folder):
        security.SetNamedSecurityInfo(
            folder, security.SE_FILE_OBJECT, parts, None, None, rules, None
        )
