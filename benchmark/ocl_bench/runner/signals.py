"""Hold back the signals that end a run, until the run has saved itself."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any, Self

PATIENCE_SECONDS = 60.0  # a step that outlasts a SIGTERM by this long is taken to hang
# One request to stop may bring several SIGTERMs: `timeout` signals its child, and then its group.
_ECHO_SECONDS = 1.0
_NOTICES = {
    signal.SIGINT: b"\nSaving after this step. Ctrl-C again quits without saving.\n",
    signal.SIGTERM: b"Saving after this step. Another SIGTERM quits without saving.\n",
}


class HeldSignals:
    """A signal is only delayed. It then reaches the handler that it would have reached."""

    def __init__(self) -> None:
        self.pending: dict[int, float] = {}  # with the time of each one's arrival
        self.is_delivering = False  # stays true if a handler raises
        self._is_holding = True
        self._handlers: dict[int, Any] = {}
        self._process = os.getpid()
        self._reminder: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in _ending_signals():
                self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        if self._reminder:
            self._reminder.cancel()
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        pending, self.pending = self.pending, {}
        for number in pending:
            signal.raise_signal(number)

    @property
    def seconds_waited(self) -> float:
        now = monotonic()
        return now - min(self.pending.values(), default=now)

    @contextmanager
    def released(self) -> Iterator[None]:
        """Deliver those that wait, and any that come meanwhile. For when nothing can be lost."""
        self._is_holding = False
        try:
            self.deliver()
            yield
        finally:
            self._is_holding = True

    def deliver(self) -> None:
        if self.pending:
            self.is_delivering = True
            self.__exit__()
            self.__enter__()
            self.is_delivering = False

    def _hold(self, number: int, _: object) -> None:
        is_first, is_repeated = not self.pending, number in self.pending
        waited = monotonic() - self.pending.setdefault(number, monotonic())
        is_insistent = number == signal.SIGINT or (
            number == signal.SIGTERM and waited >= _ECHO_SECONDS
        )
        if os.getpid() != self._process:  # a DataLoader's worker inherits handlers
            self.__exit__()
        elif not self._is_holding or (is_repeated and is_insistent):
            self.deliver()
        elif not is_repeated:
            if is_first and (notice := _NOTICES.get(signal.Signals(number))):
                with suppress(OSError):  # not `say`, which the signal may have interrupted
                    os.write(2, notice)
            if number == signal.SIGTERM:  # whoever sent it may never send another
                self._reminder = threading.Timer(PATIENCE_SECONDS, os.kill, (self._process, number))
                self._reminder.daemon = True
                self._reminder.start()


def _ending_signals() -> Iterator[int]:
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) not in (signal.SIG_IGN, None):
            yield number
    # submitit requeues its job on one of these.
    for name in {"SIGUSR1", "SIGUSR2"} & signal.Signals.__members__.keys():
        if callable(signal.getsignal(signal.Signals[name])):
            yield signal.Signals[name]
