"""How the `pltree` command ends on Ctrl-C, `kill` or a closed terminal: at once, and with nothing left behind."""

import os
import signal
import socket
import threading
from contextlib import suppress
from typing import NoReturn

from pltree import scratch

INTERRUPTED = 130  # as a shell reports a program that SIGINT ended

_ending = threading.RLock()


def catch_signals() -> None:
    for number in (signal.SIGINT, *scratch.ABRUPT_SIGNALS):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def watch_signals() -> None:
    """Python runs a handler only between its own steps, so a second thread listens during a long query."""

    def listen(heard: socket.socket, _kept_open: socket.socket) -> None:
        heard.recv(1)
        _interrupt()

    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=listen, args=(heard, told), daemon=True).start()


def exit_now(code: int, message: bytes = b"") -> NoReturn:
    """Clean up, but skip the interpreter's shutdown, which crashes if a query is still calling into Python."""
    with _ending:
        scratch.remove_all()
        with suppress(OSError):
            os.write(2, message)
        os._exit(code)


def _interrupt(*_: object) -> NoReturn:
    exit_now(INTERRUPTED, b"Interrupted.\n")
