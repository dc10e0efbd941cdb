"""What the terminal on standard output can do."""

import contextlib
import sys

_PROCESSED_OUTPUT, _VIRTUAL_TERMINAL_PROCESSING = 0x1, 0x4
_ERROR_INVALID_PARAMETER = 87


def obeys_escapes() -> bool:
    """Windows' legacy console refuses the mode for them. Wine's accepts it, and prints them."""
    if sys.platform != "win32":
        return True
    import pywintypes
    import win32console  # type: ignore[import-untyped, unused-ignore]

    try:
        with contextlib.ExitStack() as undo:
            console = win32console.GetStdHandle(win32console.STD_OUTPUT_HANDLE)
            undo.callback(console.SetConsoleMode, mode := console.GetConsoleMode())
            console.SetConsoleMode(mode | _PROCESSED_OUTPUT | _VIRTUAL_TERMINAL_PROCESSING)
            console.WriteConsole("\r\x1b[m")
            column = console.GetConsoleScreenBufferInfo()["CursorPosition"].X
            console.WriteConsole(f"\r{' ' * column}\r")
            return not column
    except pywintypes.error as error:  # Any other failure says nothing about the console.
        return bool(error.winerror != _ERROR_INVALID_PARAMETER)
