"""Holding back signals until the work is saved."""

import signal
import threading
from collections.abc import Callable
from typing import Any, Self

_TIMERS = ("SIGALRM", "SIGVTALRM", "SIGPROF")
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGPWR", "SIGBREAK", *_TIMERS)
ENDING = tuple(getattr(signal, name) for name in _NAMES if hasattr(signal, name))  # Each platform lacks some.


class HeldSignals:
    """Within the block, a signal only calls ``on_signal``. It takes its course at ``deliver``, or after the block.

    A second Ctrl-C is not held, so that a person can always stop an episode that hangs.
    """

    def __init__(self, numbers: tuple[int, ...], on_signal: Callable[[], None]) -> None:
        self.numbers, self.on_signal = numbers, on_signal
        self.pending: list[int] = []
        self.handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in self.numbers if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            # An ignored signal ends nothing, and a program's own timer must be on time.
            if handler is signal.SIG_DFL or (callable(handler) and signal.Signals(number).name not in _TIMERS):
                self.handlers[number] = signal.signal(number, self._hold)
        return self

    def _hold(self, number: int, frame: Any) -> None:
        if number not in self.pending:
            self.pending.append(number)
            self.on_signal()
        elif number == signal.SIGINT:
            self.pending.remove(number)
            raise KeyboardInterrupt

    @property
    def fatal(self) -> bool:
        """Whether a held signal will end the process, with no chance to tidy up."""
        return any(self.handlers[number] is signal.SIG_DFL for number in self.pending)

    def deliver(self) -> None:
        """Do now what the held signals would have done."""
        while self.pending:
            if callable(handler := self.handlers[number := self.pending.pop(0)]):
                handler(number, None)
            else:
                signal.signal(number, handler)
                signal.raise_signal(number)

    def __exit__(self, *_: Any) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)
        self.deliver()
