"""Sends one notification through apprise, in a process of its own to keep the daemon small.

It reads [url, title, body] on standard input, since the URL is a secret, and never prints that.
"""

import json
import sys


def main() -> str | None:
    import apprise

    url, title, body = json.load(sys.stdin.buffer)
    service, sender = url.partition(":")[0], apprise.Apprise()
    if not sender.add(url):
        return f"apprise does not understand the {service} address"
    if not sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
        return f"the {service} service could not be reached, or refused it"
    return None


if __name__ == "__main__":
    sys.exit(main())
