"""The `pltree` command's entry point. Ctrl-C, `kill` or a closed terminal ends it at once, with nothing left behind."""

import signal
import socket
import threading
from typing import NoReturn

from pltree.atomic import ABRUPT_SIGNALS, exit_now

INTERRUPTED = 130  # as a shell reports a program that SIGINT ended


def run() -> None:
    _catch_signals()
    _watch_signals()
    from pltree.cli import main  # which takes long enough for an early Ctrl-C

    _catch_signals()  # again, since Polars has put in a handler of its own
    main(prog_name="pltree")


def _catch_signals() -> None:
    for number in (signal.SIGINT, *ABRUPT_SIGNALS):
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def _watch_signals() -> None:
    """Python runs a handler only between its own steps, so a second thread listens during a long query."""

    def listen(heard: socket.socket, _kept_open: socket.socket) -> None:
        heard.recv(1)
        _interrupt()

    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.fileno())
    threading.Thread(target=listen, args=(heard, told), daemon=True).start()


def _interrupt(*_: object) -> NoReturn:
    exit_now(INTERRUPTED, b"Interrupted.\n")


if __name__ == "__main__":
    run()
