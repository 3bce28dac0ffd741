"""What a run writes to TensorBoard, and when. ``docs/tensorboard.md`` lists the tags."""

from pathlib import Path

from rekwire.agents.learner import Budgets, Learner
from rekwire.agents.loop import Episodes
from rekwire.basics import Ints
from rekwire.experiment.board import Board
from rekwire.experiment.result import Result


class Logbook:
    """Writes a point for each of the loop's marks. λ counts are for the agent's lifetime."""

    def __init__(self, folder: Path, loop: Episodes, learner: Learner, before: Ints, budget: float | None) -> None:
        self.loop, self.learner, self.before, self.budget = loop, learner, before, budget
        self.board = Board(folder, loop.horizon, loop.ledger.episode)
        self.first_episode, self.marks_logged = loop.ledger.episode - loop.count, loop.marked
        self.logged = int(loop.marks[loop.marked - 1]) - self.first_episode if loop.marked else 0
        self.regret = float(loop.regrets[: self.logged].sum())
        self.events_logged = len(loop.ledger.events) if loop.ledger.episode else 0
        self.budgets: Budgets = None
        self.budgets_at = (-1, -1)

    def catch_up(self) -> None:
        """Write the new marks and events, and put them on disk."""
        loop, ledger = self.loop, self.loop.ledger
        if self.marks_logged == loop.marked:
            return
        if (moment := (ledger.episode.bit_length(), len(ledger.events))) != self.budgets_at:
            self.budgets, self.budgets_at = self.learner.budgets(), moment
        for mark in range(self.marks_logged, loop.marked):
            self.point(int(loop.marks[mark]), self.before + loop.history[mark])
        self.marks_logged = loop.marked
        if events := ledger.events[self.events_logged :]:
            lines = (f"episode {event.episode}, {event.kind}: {event.message}" for event in events)
            self.board.text(ledger.episode, "audit/events", "\n".join(lines))
            self.events_logged = len(ledger.events)
        self.board.flush()

    def point(self, episode: int, unknowns: Ints) -> None:
        loop, recent, total = self.loop, slice(self.logged, episode - self.first_episode), int(unknowns.sum())
        count, self.logged = recent.stop - recent.start, recent.stop
        sums = {"episode/return": loop.returns, "episode/length": loop.lengths}
        sums["unknowns/per_episode"] = loop.episode_unknowns
        values = {tag: series[recent].sum() / count for tag, series in sums.items()} | {"unknowns/total": total}
        if len(loop.gaps):
            regret = loop.regrets[recent].sum()
            self.regret += regret
            values |= {"episode/regret": regret / count, "episode/total_regret": self.regret}
        if self.budgets and self.budgets[1]:
            values |= {"budget/theory": self.budgets[1], "budget/share": total / self.budgets[1]}
        if self.budget:
            values |= {"budget/yours": self.budget, "budget/share_of_yours": total / self.budget}
        events = loop.ledger.events
        values["audit/refutations"] = sum(event.kind == "refuted" and event.episode < episode for event in events)
        self.board.scalars(episode, values | self.board.stage_scalars(unknowns))

    def finish(self, result: Result) -> None:
        self.catch_up()
        self.board.overview(result)
        self.board.text(self.loop.ledger.episode, "run/summary", result.summary())
