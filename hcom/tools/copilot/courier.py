"""What Copilot CLI's extension runs."""

from hcom.tools.courier import print_orders


def courier() -> int:
    return print_orders("copilot")
