"""Format 1's graph of objects as plain data. An object becomes its attributes, and no class is ever built."""

from typing import Any

import numpy as np

from rekwire._core.fields import Fields

# The constructors' arguments in version 0.1, which were also attributes.
_TABLE = "m gamma epsilon1 epsilon delta upper features"
PARAMETERS = {
    "Rekwire": "regressor features share_stages optimism audit",
    "ClassicRekwire": "regressor features audit",
    "RMax": f"{_TABLE} share_stages",
    "DelayedQ": _TABLE,
    "E3": "m gamma epsilon1 features",
    "QLearning": "exploration step_size gamma initial features",
    "KwikRMax": "model gamma epsilon1 upper",
    "Tabular": "epsilon delta label_range noise m cells slack audit",
    "Linear": "epsilon delta noise norm_bound ridge input_bound slack audit",
    "Kernel": "kernel epsilon delta noise norm_bound ridge cells max_places slack audit",
    "OneHot": "",
    "Observation": "bias",
    "Grid": "bins low high",
    "Tiles": "tiles tilings low high",
    "Fourier": "order low high",
    "RadialBasis": "centres width low high",
    "RandomFourier": "frequencies length_scale seed",
    "Table": "table",
}
# Later arguments, as they leave it unchanged.
ADDED: dict[str, dict[str, Any]] = {
    "Fourier": {"decay": None},
    "Kernel": {"inducing": None, "max_inputs": None},
    "Rekwire": {"gamma": None},
}
ADAPTERS = {"Function": "phi", "Transformer": "transformer", "Network": "module"}


def decode(data: Any, arrays: list[Any], seen: dict[int, Any]) -> Any:
    """The data, with arrays in place. An object's class is under ``"class"``."""

    def inner(entry: Any) -> Any:
        return decode(entry, arrays, seen)

    match data:
        case {"same": number}:
            if number not in seen:
                raise ValueError(f"it refers to object {number}, which is missing")
            return seen[number]
        case {"id": number, "class": str(name), "state": dict(state)}:
            seen[number] = {"class": name.rpartition(":")[2]}
            seen[number] |= {key: inner(entry) for key, entry in state.items()}
            return seen[number]
        case {"id": number, **rest}:
            seen[number] = inner(rest)
            return seen[number]
        case {"scalar": value}:
            return value
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"array": number} | {"tensor": number}:
            return arrays[number]
        case {"rows": number}:
            return list(arrays[number])
        case {"tuple": entries}:
            return tuple(map(inner, entries))
        case {"list": entries} | {"set": entries}:
            return list(map(inner, entries))
        case {"dict": items}:
            return {inner(key): inner(entry) for key, entry in items}
        case dict():
            return {key: inner(entry) for key, entry in data.items()}
    return data


def members(old: Fields, name: str) -> list[Fields]:
    """A list of objects."""
    return [Fields({name: each}, old.path).group(name) for each in old.get(name, list)]


def settings(old: Fields) -> dict[str, Any]:
    """An object's settings, as format 2 has them."""
    if old.get("class", str) not in PARAMETERS:
        raise old.refusal("class", f"is {old.get('class')}, which is not a class that a checkpoint may hold")
    found = {name: setting(old, name) for name in PARAMETERS[old.get("class")].split()}
    return found | ADDED.get(old.get("class"), {})


def setting(owner: Fields, name: str) -> Any:
    """One of them. Whatever is or holds the user's code is named, for the caller to hand back."""
    if not isinstance(owner.get(name), dict):
        return owner.get(name)
    old = owner.group(name)
    if "plugin" in old.data:
        return {"yours": old.get("name", str)}
    if "class" not in old.data and "parameters" in old.data:
        parameters = old.group("parameters")
        found = {
            "kernel": old.get("kernel", str),
            "settings": {key: setting(parameters, key) for key in parameters.data},
        }
    elif "class" not in old.data and ".parameters." in owner.path:  # a dictionary, which format 2 has no place for
        return {"yours": "dict"}
    elif old.get("class", str) in ADAPTERS:
        return setting(old, ADAPTERS[old.get("class")])
    else:
        found = {"built_in": old.get("class"), "settings": settings(old)}
    own = any(isinstance(each, dict) and "yours" in each for each in found["settings"].values())
    return {"yours": found.get("built_in", found.get("kernel"))} if own else found


def head(old: Fields, name: str, size: int, *shape: int | None, dtype: Any = float, below: float = np.inf) -> Any:
    """The part of an array that was in use. The rest was room to grow."""
    array = old.array(name, (None, *shape), dtype, below)
    if len(array) < size:
        raise old.refusal(name, f"has {len(array)} entries, where {size} were in use")
    return array[:size]


def count(old: Fields, name: str) -> int:
    return int(old.array(name, (), np.int64))
