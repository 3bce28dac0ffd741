"""What an agent tells a regressor of its task."""

import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rekwire._core.basics import Floats
from rekwire._core.fields import Fields
from rekwire._core.ledger import Ledger
from rekwire._core.masks import Masks
from rekwire._core.store import Transitions
from rekwire.features import FeatureMap
from rekwire.features.maps import plain_features
from rekwire.regressors.design import Design
from rekwire.spaces import Space

if TYPE_CHECKING:
    from rekwire.envs import Facts

EPSILON_SHARE = 0.1  # The default ε, as a share of a stage's span of values.
LONGEST_STAGED = 500  # Beyond this horizon, a calibrated fit that generalizes plans with a discount.
FAR_SIGHT = 0.99  # that discount
# Others look a share of the horizon ahead, within a range. A loop must cost more than a wrong average gains.
SHORT_SIGHT, LOOPING_SIGHT = (0.1, 0.9, FAR_SIGHT), (0.035, 0.8, 0.98)
FLAGS = ("shared", "calibrated", "outgrown", "looping", "shaped", "searching")


class Stage(NamedTuple):
    """What a regressor's ``configure`` is told of the stage that it is to serve.

    Attributes:
        stage: Its number, from 0.
        epsilon: The accuracy wanted: the regressor's own ``epsilon``, or else a tenth of the stage's span of values.
        delta: Its share of the chance of failure.
        label_range: Where labels lie, apart from the task's ``reward_noise``.
        noise: How sub-Gaussian labels are about their mean.
        cells: How many distinct inputs there can be, or ``None``.
        facts: The task's own.
    """

    stage: int
    epsilon: float
    delta: float
    label_range: tuple[float, float]
    noise: float
    cells: int | None
    facts: Facts


@dataclass
class Problem:
    """The H regressions that an agent poses, or with a discount the one. Arrays have an entry for each.

    Attributes:
        features: The agent's or the task's, bound to ``space``, or ``None``.
        chose_features: Whether they are the agent's.
        epsilon: The accuracy asked for, or ``None`` for the default.
        delta: The chance of any failure in the whole run.
        shared: Whether each transition serves every stage.
        strict: Whether every λ is worth the cap, so that nothing but λ needs a label.
        relabelled: Whether labels are r + V(s′) with a V that changes. If not, the stored reward is the whole label.
        calibrated: Whether λ is decided by calibration, so that widths need only rank the inputs.
        label_noise: What calibration is to allow for, beyond the task's ``reward_noise``.
        bounding: Whether the intervals are for a certificate.
        seen: Where no range of rewards is declared, the facts as seen. ``facts`` then has those hoped for.
        gamma: The discount that the user asked for, or ``None``.
        chosen: The regressor that the observations' behaviour called for, where their type suggested another.
        outgrown: Whether there came to be too many data to fit each stage apart.
        looping: Whether observations hide state, and episodes may go round in circles for it.
        shaped: Whether the rewards show the way at every step.
        searching: Whether nothing has been found yet that is worth going back to.
        store: The transitions to fit.
    """

    name: str
    facts: Facts
    space: Space
    features: FeatureMap | None
    ledger: Ledger
    epsilon: float | None
    delta: float
    chose_features: bool = False
    shared: bool = True
    strict: bool = False
    relabelled: bool = True
    calibrated: bool = False
    label_noise: float = 0.0
    bounding: bool = False
    seen: Facts | None = None
    design: Design | None = None
    gamma: float | None = None
    chosen: str | None = None
    outgrown: bool = False
    looping: bool = False
    shaped: bool = False
    searching: bool = True
    store: Any = None

    def __post_init__(self) -> None:
        self.horizon = self.facts.horizon  # the task's, however many stages are fitted
        self.masks = Masks(self.space.actions)

    @property
    def layers(self) -> int:
        """How many sets of data there are: one if stages share theirs."""
        return 1 if self.shared else self.facts.horizon

    @property
    def recurs(self) -> bool:
        return self.space.discrete if self.chosen is None else self.chosen != "Kernel"

    @property
    def discount(self) -> float:
        """The discount in force, which is 1 where each stage has values of its own."""
        return getattr(self.facts, "gamma", 1.0)

    @property
    def long(self) -> bool:
        """Whether a fit that generalizes had better serve all stages at once."""
        return self.shared and not self.recurs and (self.horizon > LONGEST_STAGED or self.outgrown)

    def look_ahead(self, short: bool = False) -> None:
        """Have all stages share one fit, with a discount: the user's, or else one that stands in for the horizon."""
        share, least, most = LOOPING_SIGHT if self.looping else SHORT_SIGHT
        near = min(max(1 - 1 / (share * self.horizon), least), most)
        self.discount_by(near if short else FAR_SIGHT)

    def discount_by(self, gamma: float | None) -> None:
        """Put the user's discount in force, or else this one, or none."""
        form = self.horizon, self.gamma or gamma, not self.gamma
        self.facts, self.seen = self.facts.restated(*form), self.seen and self.seen.restated(*form)

    def inputs(self, default: FeatureMap | None = None) -> Design:
        """The features of every row, which the agent keeps from now on.

        Without features of its own or a ``default``, they are the ``plain_features``.
        """
        if self.design is None:
            features = self.features or (default or plain_features(self.space)).bind(self.space)
            self.design = Design(features)
            self.ledger.settings["features"] = type(features).__name__
        return self.design

    def clear(self, rows: int) -> None:
        """Start on an empty store."""
        self.store = Transitions(self.layers, self.space.actions, rows)

    def weaken(self, **facts: Any) -> None:
        """Give up facts that the data refuted."""
        self.facts = replace(self.facts, **facts)

    def for_bounds(self, delta: float) -> Problem:
        """The same regressions for a certificate, whose lower bound is on a policy that need not be optimal."""
        bounding = copy.copy(self)
        bounding.facts, bounding.delta, bounding.bounding = self.facts.for_any_policy(), delta, True
        bounding.calibrated = False
        return bounding

    def epsilons(self) -> Floats:
        spans = (self.seen or self.facts).spans()
        return np.full(len(spans), float(self.epsilon)) if self.epsilon else EPSILON_SHARE * spans

    def reward_size(self) -> float:
        return (self.seen or self.facts).reward_size()

    def spans(self) -> Floats:
        """The length of the range of an action's value."""
        return (self.facts.caps() - self.facts.action_floors())[:-1]

    def sizes(self) -> Floats:
        """A positive bound on the absolute labels."""
        sizes = np.maximum(*map(abs, self.label_ranges()))
        return np.where(sizes > 0, sizes, sizes.max() or 1.0)

    def label_ranges(self) -> tuple[Floats, Floats]:
        """The least and the most that a label can be, apart from ``reward_noise``."""
        low, high = self.facts.successor_ranges()
        return low + self.facts.reward_range[0], high + self.facts.reward_range[1]

    def noises(self) -> Floats:
        """How sub-Gaussian a label is, for any V within the range of values."""
        low, high = self.label_ranges()
        return np.hypot((high - low) / 2 * (not self.facts.deterministic), self.facts.reward_noise)

    def stages(self) -> list[Stage]:
        """What to tell a regressor that serves one stage alone."""
        horizon, cells = self.facts.horizon, self.space.size and self.space.size * self.space.actions
        epsilons = np.where(self.epsilons() > 0, self.epsilons(), 1e-3 * self.sizes())
        columns = np.column_stack([epsilons, *self.label_ranges(), self.noises()]).tolist()
        return [
            Stage(stage, epsilon, self.delta / horizon, (low, high), noise, cells, self.facts)
            for stage, (epsilon, low, high, noise) in enumerate(columns)
        ]

    def flags(self) -> dict[str, Any]:
        """What the data have decided about how it is to be solved."""
        return {name: getattr(self, name) for name in (*FLAGS, "chosen")}

    def state(self) -> dict[str, Any]:
        """Its data, and the facts as the data have left them."""
        facts = {"deterministic": self.facts.deterministic, "reward_noise": self.facts.reward_noise}
        data = {"transitions": self.store.state(), "inputs": self.design and self.design.state(self.store.rows)}
        return facts | self.flags() | data

    def restore(self, fields: Fields, rows: int) -> None:
        self.weaken(deterministic=fields.get("deterministic", bool), reward_noise=fields.get("reward_noise", float))
        vars(self).update({name: fields.get(name, bool) for name in FLAGS}, chosen=fields.get("chosen", str | None))
        if self.chosen not in (None, "Tabular", "Forest", "Kernel"):
            raise fields.refusal("chosen", f"is {self.chosen!r}, which is no regressor")
        self.clear(rows)
        self.store.restore(fields.group("transitions"))
        if self.design:
            self.design.restore(fields.group("inputs"), rows)
