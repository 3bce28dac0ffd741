"""REKWIRE with kernel regression. ``docs/kernel.md`` describes both learners."""

from rekwire.agents.kernel.adaptive import KernelLearner
from rekwire.agents.kernel.sound import SoundKernelLearner
from rekwire.agents.learner import Learner
from rekwire.agents.setup import Setup

__all__ = ["KernelLearner", "SoundKernelLearner", "kernel_learner"]


def kernel_learner(setup: Setup) -> Learner:
    """The sound learner if every premise of its width is given, and otherwise the adaptive one."""
    given = setup.regressor
    complete = given.kernel is not None and given.noise is not None and given.norm_bound is not None
    return SoundKernelLearner(setup) if complete else KernelLearner(setup)
