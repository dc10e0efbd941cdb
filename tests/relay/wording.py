"""For tests that read an error as a user of hcom would."""

from contextlib import contextmanager

from hcom.devices import advice
from relay import RelayError


@contextmanager
def advised():
    try:
        yield
    except RelayError as error:
        raise type(error)(advice.explain(error)) from None
