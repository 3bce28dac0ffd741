"""Keeping ``agent.provenance``: which task gave the agent its data, and that task's running statistics."""

import weakref
from contextlib import AbstractContextManager
from typing import Any

from rekwire.envs.description import Description
from rekwire.envs.identity import Identity
from rekwire.envs.running_statistics import read_statistics, restore_statistics
from rekwire.envs.seeding import Unseeded
from rekwire.envs.task import Task


class Meeting:
    """A bound agent meets a task. The task's wrappers get the statistics that the agent learned under.

    Unless it is the task that gave the agent its data, the agent's ledger is told.

    Attributes:
        record: The task's identity, with the episode state that has been seen so far.
        unseeded: The watch on randomness that the seed does not decide.
    """

    def __init__(self, agent: Any, task: Task) -> None:
        agent.leave_loop()
        self.agent: Any = weakref.proxy(agent)
        self.task = task
        earlier = agent.provenance if agent.episodes else {}
        restore_statistics(task.env, earlier.get("statistics", {}))
        self.identity = Identity(task, earlier.get("task"))
        self.record, self.unseeded = self.identity.record(), Unseeded(self.identity.now)
        self.played = False
        same, sentence = self.identity.verdict
        if agent.episodes and not same:
            agent.ledger.mix(sentence, same is False)

    def playing(self) -> AbstractContextManager[None]:
        """Episodes are played within this block."""
        self.played = True
        return self.unseeded.playing()

    def update(self) -> None:
        """Bring the agent up to date with the episodes played since the last call."""
        if not self.played:
            return
        self.played = False
        self.unseeded.look(self.take_note())
        for sentence in self.unseeded.sentences():
            self.agent.ledger.note("note", sentence)

    def take_note(self) -> Description:
        """Record the task as play has left it."""
        later = self.identity.describe_again()
        self.record = self.identity.record(later)
        found = {"task": self.record, "statistics": read_statistics(self.task.env)}
        self.agent.provenance = self.agent.provenance | found
        return later
