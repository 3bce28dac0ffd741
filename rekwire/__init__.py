"""Model-free KWIK reinforcement learning.

A KWIK ("knows what it knows") regressor predicts within ε or answers λ, "I don't know". REKWIRE runs one for
each stage of an episode and explores where it hears λ. In code λ is ``None``, and counts of it are ``unknowns``.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from rekwire import bounds, envs, features, regressors, theory
    from rekwire.agents import Bonus, ClassicRekwire, Rekwire
    from rekwire.baselines import E3, DelayedQ, KwikRMax, LsviUcb, QLearning, Rlsvi, RMax
    from rekwire.envs import Task
    from rekwire.experiment import Comparison, Comparisons, Result, compare, evaluate, fit, load, plots, run, track
    from rekwire.regressors import check_regressor
    from rekwire.theory import audit, budgeted_values, certify, meter

__all__ = [
    "E3",
    "Bonus",
    "ClassicRekwire",
    "Comparison",
    "Comparisons",
    "DelayedQ",
    "KwikRMax",
    "LsviUcb",
    "QLearning",
    "RMax",
    "Rekwire",
    "Result",
    "Rlsvi",
    "Task",
    "audit",
    "bounds",
    "budgeted_values",
    "certify",
    "check_regressor",
    "compare",
    "envs",
    "evaluate",
    "features",
    "fit",
    "load",
    "meter",
    "plots",
    "regressors",
    "run",
    "theory",
    "track",
]

_SUBPACKAGES = ("regressors", "features", "envs", "agents", "baselines", "experiment", "theory")

if "gymnasium" in sys.modules:
    import_module("rekwire.registry")


def __getattr__(name: str) -> object:
    # numba and Gymnasium take most of a second to import, so nothing loads until it is asked for.
    if name in (*_SUBPACKAGES, "bounds"):
        return import_module(f"rekwire.{name}")
    if name in __all__:
        for subpackage in _SUBPACKAGES:
            module = import_module(f"rekwire.{subpackage}")
            if name in module.__all__:
                globals()[name] = getattr(module, name)
                return globals()[name]
    raise AttributeError(f"module 'rekwire' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
