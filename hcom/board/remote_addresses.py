"""The addresses by which a checkout's remote is known, from which its marks are made."""

import os
from collections.abc import Callable

from hcom.git.checkout import Checkout, checkout_at
from hcom.git.configuration import Configuration
from hcom.git.remotes import public_address

# How a checkout's config is come by. None if it is not known.
ConfigReader = Callable[[Checkout], Configuration | None]


def addresses_of(configured: Configuration) -> list[str]:
    """The best known first.

    `insteadOf` and an SSH alias may each expand a shorthand, or send a real address to this user's
    own mirror or tunnel. So every one counts.
    """
    urls = configured.written, configured.url, configured.unaliased
    written, rewritten, reached = map(public_address, urls)
    found = [each for each in (written, rewritten) if _has_real_host(each)] + [reached, rewritten]
    return list(dict.fromkeys(filter(None, found)))


def _has_real_host(address: str) -> bool:
    """Unlike `work` and `github.com-work`."""
    _, dot, last = address.partition("/")[0].rpartition(".")
    return bool(dot) and last.isalnum()


def path_of(address: str) -> str:
    return address.partition("/")[2].removeprefix("~/")


def remote_path(checkout: Checkout, read: ConfigReader) -> str:
    """Its remote without the host. A clone of a working copy has that copy's remote."""
    for _ in range(2):
        configured = read(checkout) or Configuration()
        if addresses := addresses_of(configured):
            return path_of(addresses[0])
        if not (source := checkout.source(configured.url)):
            break
        copied = checkout_at(source)
        if source.endswith(".git") or (copied and copied.git_dir == source):
            return os.path.basename(source).removesuffix(".git").lower()
        if not copied:
            break
        checkout = copied
    return ""
