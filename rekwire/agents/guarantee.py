"""What REKWIRE may claim, with any regressor and in either form. The ledger adds caveats, as for every agent."""

from rekwire.regressors.fit import Fit
from rekwire.regressors.problem import Problem


def guarantee(problem: Problem, fit: Fit) -> tuple[str, str]:
    """The guarantee, and the reason for it."""
    claim, reason = _given_the_facts(problem, fit)
    if problem.seen is None or claim == "none":
        return claim, reason
    if claim == "calibrated":
        return claim, reason + "; with no reward_range, the default ε follows the returns seen" * (not problem.epsilon)
    premise = "with no reward_range, an answer holds if rewards stay within those seen by then, which set the default ε"
    return "assumed", premise if claim == "proved" else f"{reason}; {premise}"


def _given_the_facts(problem: Problem, fit: Fit) -> tuple[str, str]:
    if problem.calibrated:
        return "calibrated", (
            f"at most δ={problem.delta:g} of the answers that it checked were known and further than ε from their "
            "label; that says nothing of Q*, or of states that it did not meet"
        )
    if fit.heuristic:
        return "none", fit.heuristic
    if not (problem.facts.deterministic or problem.relabelled):
        return "none", "known-only backups are biased on random transitions"
    if not (problem.facts.deterministic or fit.uniform):
        return "none", "on random transitions, labels depend on values that were fitted on the same data"
    if fit.premise:
        return "assumed", f"it holds if {fit.premise}"
    return "proved", "the intervals follow from the task's declared facts alone"


def stands(problem: Problem, fit: Fit) -> bool:
    """Whether a regressor's own λ is kept, in place of calibration.

    It is where a premise supports it. It also is for a regressor that answers for itself on a finite task, and does
    not call itself a heuristic: labels there may scatter far beyond ε, and calibration could only say λ.
    """
    if fit.local or (fit.answers_itself and not fit.heuristic and problem.space.size):
        return True
    return guarantee(problem, fit)[0] != "none"
