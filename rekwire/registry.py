"""The built-in tasks' Gymnasium ids. Importing this registers them, and loads none."""

import gymnasium

_CLASSES = (
    "CombinationLock",
    "DeepSea",
    "Fork",
    "LinearMDP",
    "LowerBoundMDP",
    "RichLock",
    "RiverSwim",
    "Rotated",
    "SysAdmin",
)
TASKS: dict[str, tuple[str, dict[str, bool]]] = {name: (name, {}) for name in _CLASSES}
TASKS |= {"StochasticDeepSea": ("DeepSea", {"stochastic": True})}

for _name, (_class, _settings) in TASKS.items():
    gymnasium.register(f"rekwire/{_name}-v0", f"rekwire.envs:{_class}", kwargs=_settings)
