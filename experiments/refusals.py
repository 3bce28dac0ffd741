"""Is work that is too large refused within a second? Each case runs in a fresh process, whose imports count."""

from common import header, options, row

import subprocess
import sys

# The memory that these need is beyond any machine's.
CASES = {
    "A horizon of 10⁶": "rk.run(rk.Rekwire(), rk.Task('CartPole-v1', horizon=10**6), 1)",
    "DeepSea of size 10⁶": "rk.envs.DeepSea(10**6)",
    "A linear MDP of 10⁶ states": "rk.envs.LinearMDP(10**6)",
    "10⁶ discretized actions": "rk.envs.DiscreteActions(gym.make('Pendulum-v1'), bins=10**6)",
    "Fourier features of order 50 in six dimensions": "rk.run(rk.Rekwire(features=Fourier(50)), 'Acrobot-v1', 1)",
    "LSVI-UCB with 250,000 features": "rk.run(rk.LsviUcb(Fourier(499)), 'MountainCar-v0', 1)",
    "RLSVI with the same": "rk.run(rk.Rlsvi(Fourier(499)), 'MountainCar-v0', 1)",
    "A kernel with 10⁶ places": "Kernel(max_places=10**6)",
    "5,000 inducing points for 5,000 actions": (
        "rk.run(rk.Rekwire(Kernel(inducing=5000)), rk.envs.DiscreteActions(gym.make('Pendulum-v1'), bins=5000), 1)"
    ),
    "An accuracy of 10⁻⁹": "rk.run(rk.Rekwire.from_accuracy('RiverSwim', 1e-9), 'RiverSwim', 1)",
}
SCRIPT = """
import time
started = time.perf_counter()
import gymnasium as gym, rekwire as rk
from rekwire.features import Fourier
from rekwire.regressors import Kernel
try:
    {}
except MemoryError as error:
    assert isinstance(error, ValueError), error
    print(time.perf_counter() - started)
"""


def main():
    args = options(__doc__)
    header("What is asked for", "Seconds to the refusal")
    for name, statement in list(CASES.items())[: 2 if args.quick else None]:
        row(name, float(subprocess.check_output([sys.executable, "-c", SCRIPT.format(statement)], timeout=60)))


if __name__ == "__main__":
    main()
