"""What a run writes to TensorBoard, and when. ``docs/tensorboard.md`` lists the tags."""

from pathlib import Path

from rekwire._core.basics import Ints
from rekwire._core.learner import Budgets, Learner
from rekwire._core.loop import DENSE_MARKS, Episodes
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
        self.budgets_at, self.totalled = (-1, -1), loop.ledger.episode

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
        loop, recent = self.loop, slice(self.logged, episode - self.first_episode)
        count, self.logged = recent.stop - recent.start, recent.stop
        sums = {"episode/return": loop.returns, "episode/length": loop.lengths}
        sums["unknowns/per_episode"] = loop.episode_unknowns
        values = {tag: series[recent].sum() / count for tag, series in sums.items()}
        if len(loop.gaps):
            regret = loop.regrets[recent].sum()
            self.regret += regret
            values |= {"episode/regret": regret / count, "episode/total_regret": self.regret}
        # Once λ has stopped, its many flat lines would be most of the cost of logging.
        if values["unknowns/per_episode"] or episode <= DENSE_MARKS or episode.bit_count() == 1:
            values |= self.totals(episode, unknowns)
            self.totalled = episode
        self.board.scalars(episode, values)

    def totals(self, episode: int, unknowns: Ints) -> dict[str, float]:
        total, events = int(unknowns.sum()), self.loop.ledger.events
        values = self.board.stage_scalars(unknowns) | {"unknowns/total": total}
        values["audit/refutations"] = sum(event.kind == "refuted" and event.episode < episode for event in events)
        if self.budgets and self.budgets[1]:
            values |= {"budget/theory": self.budgets[1], "budget/share": total / self.budgets[1]}
        if self.budget:
            values |= {"budget/yours": self.budget, "budget/share_of_yours": total / self.budget}
        return values

    def finish(self, result: Result) -> None:
        self.catch_up()
        if self.totalled != (episode := self.loop.ledger.episode):
            self.board.scalars(episode, self.totals(episode, self.before + self.loop.unknowns))
        self.board.overview(result)
        self.board.text(episode, "run/summary", result.summary())
