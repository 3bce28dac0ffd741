"""The record of what an agent may claim, and why."""

import dataclasses
import threading
from dataclasses import dataclass
from typing import Any

from rekwire._core.basics import Floats
from rekwire._core.fields import Fields, views
from rekwire._core.native import Part

GUARANTEES = ("none", "calibrated", "assumed", "proved")  # weakest first


@dataclass(frozen=True)
class Event:
    """Something that a user should hear of: a premise ``"refuted"``, a ``"limit"`` reached, or a ``"note"``."""

    episode: int
    kind: str
    message: str


class Ledger(Part):
    """A learner's guarantee, its settings as it came to use them, and its events.

    Attributes:
        claimed: The guarantee that the learner states, with its reason.
        caveats: By topic, the most that can be claimed in view of something else, with its reason.
        epsilons: The accuracy promised at each stage, or ``None``.
        lock: Held while the learner works, so that another thread may ask it things.
    """

    episode: int  # lifetime episodes completed
    steps: int
    trail: int  # a digest of those episodes' seeds

    def __init__(self) -> None:
        self.claimed, self.caveats = ("none", ""), dict[str, tuple[str, str]]()
        self.settings: dict[str, Any] = {}
        self.epsilons: Floats | None = None
        self.events: list[Event] = []
        self.lock = threading.RLock()

    @property
    def guarantee(self) -> str:
        return self.qualified(*self.claimed)[0]

    @property
    def reason(self) -> str:
        return self.qualified(*self.claimed)[1]

    @property
    def refutations(self) -> int:
        return sum(event.kind == "refuted" for event in self.events)

    def qualified(self, guarantee: str, reason: str) -> tuple[str, str]:
        """What is left of a guarantee after the caveats. Calibration rests on no premise, so none touches it."""
        if guarantee == "calibrated":
            return guarantee, reason
        topics = sorted(self.caveats, key="refuted".__ne__)
        claims = [*map(self.caveats.__getitem__, topics), (guarantee, reason)]
        weakest = min((claim for claim, _ in claims), key=GUARANTEES.index)
        reasons = [why for claim, why in claims if claim == weakest]
        return weakest, reasons[0] if weakest == "none" else "; ".join(reasons)

    def claim(self, guarantee: str, reason: str) -> None:
        self.claimed = guarantee, reason

    def qualify(self, topic: str, guarantee: str, reason: str) -> None:
        """From now on claim at most ``guarantee``. The first reason given for a topic stands."""
        self.caveats.setdefault(topic, (guarantee, reason))

    def note(self, kind: str, message: str) -> None:
        """Record an event, unless it is a limit or note that is already there."""
        if kind == "refuted" or all(event.message != message for event in self.events):
            self.events.append(Event(self.episode, kind, message))

    def refute(self, finding: str, recovery: str) -> None:
        """Withdraw the guarantee, and say what the learner does about it."""
        self.qualify("refuted", "none", f"in episode {self.episode}, {finding}")
        self.note("refuted", f"{finding}; {recovery}")

    def mix(self, difference: str, certain: bool) -> None:
        """Take note that the data so far came from another task than the one at hand, or may have."""
        if certain:
            self.qualify("other task", "none", f"its earlier data prove nothing here: {difference}")
            self.note("note", f"the run goes on, but its earlier data prove nothing here: {difference}")
        else:
            self.qualify("same task", "assumed", f"it holds if its earlier data came from this task: {difference}")

    def state(self) -> dict[str, Any]:
        events, caveats = [dataclasses.asdict(event) for event in self.events], self.caveats
        return views(self, "episode", "steps", "trail") | {
            "events": events,
            "caveats": caveats,
            "settings": self.settings,
        }

    def restore(self, fields: Fields) -> None:
        fields.fill(views(self, "episode", "steps", "trail"))
        self.events = read_events(fields)
        self.settings |= fields.get("settings", dict)
        self.caveats = {topic: tuple(caveat) for topic, caveat in fields.get("caveats", dict).items()}
        if any(len(caveat) != 2 or caveat[0] not in GUARANTEES for caveat in self.caveats.values()):
            raise fields.refusal("caveats", "names a guarantee that does not exist")


def read_events(fields: Fields) -> list[Event]:
    """The field ``events``."""
    each = (Fields(event, f"{fields.path}events.") for event in fields.get("events", list))
    return [Event(event.get("episode", int), event.get("kind", str), event.get("message", str)) for event in each]
