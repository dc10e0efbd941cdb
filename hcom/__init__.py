"""One conversation for coding agents and their human."""

__version__ = "0.1.0"
