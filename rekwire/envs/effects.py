"""Which of an env's attributes hold its episode, read from what its methods assign."""

import inspect
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any

import gymnasium as gym

from rekwire.envs.bytecode import Name, uses

type Attribute = tuple[int, str]  # Its owner's id, and its name.

_IN_PLACE = ("append", "clear", "fill")


@dataclass
class Effects:
    """What playing does to an env, and to the objects whose methods it calls.

    Attributes:
        replaced: What every reset assigns unread, so that its earlier value decides nothing.
        moving: What else a reset always assigns, or a step may.
        seeded: What a reset may assign, or call ``seed`` on.
        seeded_globals: The dotted names outside the env that a reset calls ``seed`` on.
    """

    replaced: set[Attribute] = field(default_factory=set)
    moving: set[Attribute] = field(default_factory=set)
    seeded: set[Attribute] = field(default_factory=set)
    seeded_globals: set[Name] = field(default_factory=set)
    _followed: set[tuple[int, str, bool, bool]] = field(default_factory=set)

    def add(self, env: gym.Env) -> None:
        """Count in one env or wrapper."""
        for method in ("reset", "step", "render", "close"):
            self._follow(env, method, method == "reset", True)

    def _follow(self, owner: Any, method: str, resetting: bool, certain: bool) -> None:
        if (visit := (id(owner), method, resetting, certain)) in self._followed:
            return
        self._followed.add(visit)
        for code in _definitions(type(owner), method):  # type: ignore[arg-type]
            read: set[Name] = set()
            for name, stores, always in uses(code):
                if name[:1] != code.co_varnames[:1]:
                    if resetting and name[-1] in ("seed", "manual_seed"):
                        self.seeded_globals.add(name[:-1])
                    continue
                # A reset that assigns only on request, as from its options, is changing a setting.
                counts = not resetting or (certain and always)
                holder, attribute = _resolve(owner, name[1:])
                if stores and resetting:
                    self.seeded.add((id(holder), attribute))
                if stores and counts:
                    (self.replaced if resetting and name not in read else self.moving).add((id(holder), attribute))
                elif attribute == "seed" or attribute in _IN_PLACE:
                    parent, child = _resolve(owner, name[1:-1])
                    if resetting if attribute == "seed" else counts:
                        (self.seeded if attribute == "seed" else self.moving).add((id(parent), child))
                if not stores:
                    read.update(name[:length] for length in range(2, len(name) + 1))
                    self._follow(holder, attribute, resetting, counts)


@lru_cache(4096)
def _definitions(kind: type, method: str) -> tuple[CodeType, ...]:
    """The method's code, and that of the inherited ones that it calls."""
    codes = []
    for base in kind.__mro__:
        if inspect.isfunction(function := vars(base).get(method)):
            codes.append(getattr(inspect.unwrap(function), "__code__", function.__code__))
            if method not in codes[-1].co_names:
                break
    return tuple(codes)


def _resolve(owner: Any, name: Name) -> tuple[Any, str]:
    """The object that holds the last part of ``name``, and that part. No property is run."""
    for part in name[:-1]:
        inner = part == "unwrapped" and isinstance(owner, gym.Env)
        owner = owner.unwrapped if inner else getattr(owner, "__dict__", {}).get(part)
    return owner, name[-1] if name else ""
