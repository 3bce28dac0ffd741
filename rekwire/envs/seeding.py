"""Finding the randomness in a run that its seed does not decide."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rekwire.envs.description import MAX_SEED, Description, generator_seed, generator_state


class Unseeded:
    """Watches the global generators, and those that a description of the env met.

    Attributes:
        drawn: For each generator that was drawn from without being seeded, the state in which the run found it.
    """

    def __init__(self, before: Description) -> None:
        self.before, self.drawn = before, dict[str, str]()
        self.states = {path: generator_state(each) for path, each in before.generators.items()}
        seeded = before.effects.seeded_globals
        # An env that seeds a global generator at each reset does repeat.
        self.seeded = {"np.random" if name[1:] == ("random",) else ".".join(name) for name in seeded}

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Count draws from the global generators within the block."""
        states = _global_states()
        yield
        for name, state in _global_states().items():
            if states.get(name, state) != state and name not in self.seeded:
                self.drawn.setdefault(name, states[name])

    def look(self, later: Description) -> None:
        """Count draws from the env's own generators, by a ``later`` description of it."""
        for path, generator in later.generators.items():
            name = path.removeprefix("global ").replace("._np_random", ".np_random")
            if generator is self.before.generators.get(path):
                if generator_state(generator) != self.states[path] and name not in self.seeded:
                    self.drawn.setdefault(name, self.states[path])
            elif isinstance(generator, np.random.Generator) and generator_seed(generator) > MAX_SEED:
                self.drawn.setdefault(name, generator_state(generator))

    def sentences(self) -> list[str]:
        """What the user should know of each."""
        return [
            f"the run drew from {name}, which reset(seed) does not seed, so a seed does not repeat it, and other "
            "seeds may be copies of it; call super().reset(seed=seed) in the env, and draw from self.np_random"
            for name in self.drawn
        ]


@contextlib.contextmanager
def sparing_globals() -> Iterator[None]:
    """Leave the global generators as the block found them."""
    numpy_state, python_state = np.random.get_state(), random.getstate()  # noqa: NPY002
    with torch.random.fork_rng([]) if (torch := sys.modules.get("torch")) else contextlib.nullcontext():
        try:
            yield
        finally:
            np.random.set_state(numpy_state)  # noqa: NPY002
            random.setstate(python_state)


def _global_states() -> dict[str, str]:
    generators: dict[str, Any] = {"np.random": np.random.rand, "random": random.random}
    states = {name: generator_state(method.__self__) for name, method in generators.items()}
    if torch := sys.modules.get("torch"):
        states["torch"] = f"{hash(tuple(torch.get_rng_state().numpy().view(np.int64).tolist())):x}"
    return states
