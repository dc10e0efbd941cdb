"""What Kilo's plugin runs."""

from hcom.tools.courier import print_orders
from hcom.tools.opencode.courier import options

__all__ = ["courier", "options"]


def courier() -> int:
    return print_orders("kilo")
