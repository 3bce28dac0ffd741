"""KWIK regressors: ``predict`` gives a number or ``None`` for λ, and ``update`` takes a label."""

from rekwire.regressors.adapters import Estimator
from rekwire.regressors.batch import BatchRegressor
from rekwire.regressors.calibrated import Calibrated
from rekwire.regressors.check import ProtocolError, check_regressor
from rekwire.regressors.classic import Coin, Dice, Enumeration, Memorization
from rekwire.regressors.combinators import NoisyUnion, Partition, Union
from rekwire.regressors.ensemble import Ensemble
from rekwire.regressors.kernel import AdaptiveKernel, Kernel
from rekwire.regressors.linear import Linear
from rekwire.regressors.models import FactoredModel, FlatModel
from rekwire.regressors.neural import NeuralLinear
from rekwire.regressors.protocol import Interval, IntervalRegressor, Regressor
from rekwire.regressors.tabular import Tabular
from rekwire.regressors.tally import Tally

__all__ = [
    "AdaptiveKernel",
    "BatchRegressor",
    "Calibrated",
    "Coin",
    "Dice",
    "Ensemble",
    "Enumeration",
    "Estimator",
    "FactoredModel",
    "FlatModel",
    "Interval",
    "IntervalRegressor",
    "Kernel",
    "Linear",
    "Memorization",
    "NeuralLinear",
    "NoisyUnion",
    "Partition",
    "ProtocolError",
    "Regressor",
    "Tabular",
    "Tally",
    "Union",
    "check_regressor",
]
