"""Keeping ``agent.provenance``: which task gave the agent its data, and that task's running statistics."""

from contextlib import AbstractContextManager

from rekwire.agents import Agent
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

    def __init__(self, agent: Agent, task: Task) -> None:
        self.agent, self.task = agent, task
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
        later, self.played = self.identity.describe_again(), False
        self.record = self.identity.record(later)
        agent = self.agent
        found = {"task": self.record, "statistics": read_statistics(self.task.env)}
        agent.provenance = agent.provenance | found
        self.unseeded.look(later)
        for sentence in self.unseeded.sentences():
            agent.ledger.note("note", sentence)
