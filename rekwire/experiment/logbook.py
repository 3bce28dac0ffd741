"""What a run writes to TensorBoard, and when. ``docs/tensorboard.md`` lists the tags."""

from pathlib import Path

import numpy as np

from rekwire._core.basics import Floats, Ints
from rekwire._core.learner import Budgets, Learner
from rekwire._core.loop import DENSE_MARKS, Episodes
from rekwire.experiment.board import Board
from rekwire.experiment.budget import Budget, stage_remaining
from rekwire.experiment.result import Result

GLANCE = "at_a_glance/"  # It sorts first, so it is what TensorBoard opens on.
READING_GROWTH = 1.15  # What remains and what was wrong are read when the episodes have grown by this factor.


class Logbook:
    """Writes a point for each of the loop's marks. λ counts are for the agent's lifetime."""

    def __init__(
        self, folder: Path, loop: Episodes, learner: Learner, before: Ints, budget: Budget, certifies: bool
    ) -> None:
        self.loop, self.learner, self.before, self.budget = loop, learner, before, budget
        self.board = Board(folder, loop.horizon, loop.ledger.episode)
        self.first_episode, self.marks_logged = loop.ledger.episode - loop.count, loop.marked
        self.logged = int(loop.marks[loop.marked - 1]) - self.first_episode if loop.marked else 0
        self.regret = float(loop.regrets[: self.logged].sum())
        self.events_logged = len(loop.ledger.events) if loop.ledger.episode else 0
        self.budgets: Budgets = None
        self.budgets_at, self.totalled = (-1, -1), loop.ledger.episode
        self.read_at, self.next_reading = loop.ledger.episode, loop.ledger.episode + 1
        if loop.ledger.episode == 0:
            self.lay_out(certifies)

    def lay_out(self, certifies: bool) -> None:
        """Charts of several lines, only for what this run logs, and only of lines that are alike in size."""
        left = self.learner.remaining() is not None
        charts = {"λ as a share of steps": f"{GLANCE}1_lambda_rate", "λ spent at each stage": "lambda/.*"}
        charts |= {"λ spent and remaining": f"(unknowns/total|{GLANCE}2_lambda_remaining)$"} if left else {}
        charts |= (
            {"Known and wrong, as a share of steps": f"{GLANCE}3_wrong_rate"}
            if self.learner.wrong() is not None
            else {}
        )
        charts |= {"Share of your budget spent": "budget/share_of_yours"} if self.budget.total else {}
        charts |= {"Share of each stage's budget spent": "stage_budget/.*"} if self.budget.stages is not None else {}
        charts |= {"Certificate": "certificate/(lower|upper)"} if certifies else {}
        stages = {band.replace("_", " "): f"(lambda|remaining)/{band}$" for band in self.board.bands if left}
        self.board.layout({"At a glance": charts, "Spent and remaining, by stage": stages})

    def read(self, remaining: Floats | None) -> None:
        """Write what remains and what was wrong."""
        ledger, wrong = self.loop.ledger, self.learner.wrong()
        self.read_at, self.next_reading = ledger.episode, int(READING_GROWTH * ledger.episode) + 1
        values: dict[str, float] = {}
        if remaining is not None:
            values |= self.board.by_stage("remaining", remaining) | {f"{GLANCE}2_lambda_remaining": remaining.sum()}
        if wrong is None:
            values[f"{GLANCE}3_premises_refuted"] = ledger.refutations
        else:
            values |= {f"{GLANCE}3_wrong_rate": wrong.sum() / max(ledger.steps, 1), "unknowns/wrong": wrong.sum()}
        self.board.scalars(ledger.episode, values)

    def catch_up(self, asks: bool = True) -> None:
        """Write the new marks and events, and put them on disk."""
        loop, ledger = self.loop, self.loop.ledger
        if self.marks_logged == loop.marked and ledger.episode < self.next_reading:
            return
        if (moment := (ledger.episode.bit_length(), len(ledger.events))) != self.budgets_at:
            self.budgets, self.budgets_at = self.learner.budgets(), moment
        for mark in range(self.marks_logged, loop.marked):
            self.point(int(loop.marks[mark]), self.before + loop.history[mark])
        self.marks_logged = loop.marked
        if asks and ledger.episode >= self.next_reading:
            with ledger.lock:
                self.read(stage_remaining(self.learner, self.before + loop.unknowns))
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
        values[f"{GLANCE}1_lambda_rate"] = values["unknowns/per_episode"] / values["episode/length"]
        if len(loop.gaps):
            regret = loop.regrets[recent].sum()
            self.regret += regret
            values |= {"episode/regret": regret / count, "episode/total_regret": self.regret}
        # Once λ has stopped, its many flat lines would be most of the cost of logging.
        if values["unknowns/per_episode"] or episode <= DENSE_MARKS or episode.bit_count() == 1:
            values |= self.totals(episode, unknowns)
            self.totalled = episode
        self.board.scalars(episode, values)

    def evaluation(self, row: dict[str, float]) -> None:
        values = {f"evaluation/{name}": row[name] for name in ("return", "deviation", "steps")}
        self.board.scalars(int(row["episode"]), values)
        self.board.flush()

    def totals(self, episode: int, unknowns: Ints) -> dict[str, float]:
        total, events = int(unknowns.sum()), self.loop.ledger.events
        values = self.board.by_stage("lambda", unknowns) | {"unknowns/total": total}
        values["audit/refutations"] = sum(event.kind == "refuted" and event.episode < episode for event in events)
        if self.budgets and self.budgets[1]:
            values |= {"budget/theory": self.budgets[1], "budget/share": total / self.budgets[1]}
        if self.budget.total:
            values |= {"budget/yours": self.budget.total, "budget/share_of_yours": total / self.budget.total}
        if self.budget.stages is not None:
            values |= self.board.by_stage("stage_budget", unknowns / self.budget.stages, np.maximum)
        return values

    def finish(self, result: Result) -> None:
        self.catch_up(asks=False)
        if self.totalled != (episode := self.loop.ledger.episode):
            self.board.scalars(episode, self.totals(episode, self.before + self.loop.unknowns))
        if self.read_at != episode:
            self.read(result.stage_remaining)
        self.board.overview(result, self.before + self.loop.unknowns)
        self.board.text(episode, "run/summary", result.summary())
