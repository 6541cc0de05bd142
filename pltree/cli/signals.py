"""Ctrl-C and `kill`, during work that has files to clean up."""

import atexit
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from threading import Thread
from typing import NoReturn


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Both raise KeyboardInterrupt between queries. Polars' own handler aborts a query, and may print a panic."""
    with ExitStack() as stack:
        for ending in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, ending, signal.signal(ending, signal.default_int_handler))
        yield


def interruptibly(query: Callable[[], object]) -> None:
    """Run one long query in a thread that exit does not wait for, so that this one is free to hear a signal."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(query())
        except BaseException as error:  # a panic in Polars is no Exception
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    outcome.result()


def exit_now(code: int) -> NoReturn:
    """Clean up, but skip the interpreter's shutdown, which crashes if a query is still calling into Python."""
    atexit._run_exitfuncs()
    os._exit(code)
