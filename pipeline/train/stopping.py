"""Requests to stop training early, at a step from which it can resume."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.errors import InputError


class StopRequest:
    def __init__(self) -> None:
        self.is_made = False
        self.error: InputError | None = None
        """To be raised once the run is saved."""

    def make(self, error: InputError | None = None) -> None:
        self.is_made = True
        self.error = self.error or error

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """SIGTERM and Ctrl-C make the request. A second Ctrl-C does not wait for it to be met."""

        def handle(*_: object) -> None:
            self.make()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signals = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, handle) for number in signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
