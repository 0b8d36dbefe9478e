"""The normalized dict: making one, and taking one apart again."""

from typing import Any

from ckptd.formats.content.mapping import replacing_tensors
from ckptd.normalize.gathering import find_parts
from ckptd.normalize.parts import Part, Parts, named_network, with_main

FORMAT = "ckptd/1"
_DICTS = ("models", "optimizers", "metrics", "source")
KEYS = (
    *("format", "model", "optimizer", "ema", "models", "optimizers"),
    *("step", "epoch", "metrics", "config", "original", "source"),
)


def normalized(parts: Parts, **rest: Any) -> dict[str, Any]:
    """`rest` gives step, epoch, metrics, config, original and source."""
    made = {
        "format": FORMAT,
        "model": parts.model and parts.model.value,
        "optimizer": parts.optimizer and parts.optimizer.value,
        "ema": parts.ema and parts.ema.value,
        "models": {part.key: part.value for part in parts.networks},
        "optimizers": {part.key: part.value for part in parts.optimizers},
        **rest,
    }
    if parts.views:
        # Each rank's piece becomes a view of the whole tensor, so that its bytes are stored once.
        made["original"] = replacing_tensors(made["original"], parts.views)
    return {key: made[key] for key in KEYS}


def changes(parts: Parts) -> dict[str, Any]:
    """What `source` says of how the networks differ from what was saved."""
    networks = parts.networks
    return {
        "renamed": {p.key: list(p.renaming.removed) for p in networks if p.renaming.removed},
        "clashes": {p.key: p.renaming.clash for p in networks if p.renaming.clash},
        "joined": [part.key for part in networks if part.joined and not part.partial],
        "partial": [part.key for part in networks if part.partial],
        "reasons": {part.key: part.partial for part in networks if part.partial},
    }


def is_normalized(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and content.get("format") == FORMAT
        and content.keys() >= set(KEYS)
        and all(isinstance(content[key], dict) for key in _DICTS)
        and all(type(key) is str for name in _DICTS for key in content[name])
        and all(map(_is_state_dict, content["models"].values()))
        and all(content[key] is None or _is_state_dict(content[key]) for key in ("model", "ema"))
    )


def _is_state_dict(value: Any) -> bool:
    return isinstance(value, dict) and set(map(type, value)) <= {str}


def own_parts(name: str, content: dict[str, Any], model_key: str | None) -> Parts:
    """A normalized file's parts as it states them, unless `model_key` picks another network."""

    def listed(group: str) -> list[Part]:
        return [Part(key, name, (key,), value) for key, value in content[group].items()]

    def main(key: str, among: list[Part]) -> Part | None:
        if content[key] is not None and not any(part.value is content[key] for part in among):
            among[:] = [part for part in among if part.key != key]
            among.append(Part(key, name, (key,), content[key]))
        return next((part for part in among if part.value is content[key]), None)

    parts = Parts(networks=listed("models"), optimizers=listed("optimizers"))
    parts.model, parts.ema = main("model", parts.networks), main("ema", parts.networks)
    parts.optimizer = main("optimizer", parts.optimizers)
    partial, reasons = content["source"].get("partial"), content["source"].get("reasons")
    for network in parts.networks:
        if isinstance(partial, list) and network.key in partial:
            reason = reasons.get(network.key) if isinstance(reasons, dict) else None
            network.partial = reason if type(reason) is str else "its shards were not joined"
    others = find_parts({name: content["original"]}, model_key)
    parts.loose, parts.shadows = others.loose, others.shadows
    chosen = named_network(parts.networks, model_key)
    return with_main(parts, model_key) if chosen not in (None, parts.model) else parts
