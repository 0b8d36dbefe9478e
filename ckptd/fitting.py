"""Fits a normalized dict into live models and optimizers, checking all before changing any."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from ckptd.errors import Mismatch
from ckptd.normalize.prefixes import module_name, renaming

_NAMED = 5
# A load that is ready to run, and what it will leave out.
_Plan = tuple[Callable[[], object], list[str]]


def fit(
    checkpoint: dict[str, Any], name: str, model: Any, optimizer: Any, strict: bool
) -> list[str]:
    """What did not match, which with `strict` is an error instead."""
    try:
        plans = [_plan_model(*pair) for pair in _paired(checkpoint, "model", model)]
        if optimizer is not None and not (strict or checkpoint["optimizers"]):
            plans.append((lambda: None, ["it has no optimizer state"]))
        elif optimizer is not None:
            pairs = _paired(checkpoint, "optimizer", optimizer)
            plans += [_plan_optimizer(*pair) for pair in pairs]
        gaps = [gap for _, found in plans for gap in found]
        if gaps and strict:
            raise Mismatch(f"{'; '.join(gaps)}. Pass strict=False to load the rest")
        for run, _ in plans:
            run()
    except RuntimeError as error:
        raise Mismatch(f"{name} does not fit: {' '.join(str(error).split())}") from error
    return [f"{name} was loaded in part: {gap}" for gap in gaps]


def _paired(checkpoint: dict[str, Any], kind: str, target: Any) -> list[tuple[str, Any, Any]]:
    if target is None:
        return []
    mains = {key: checkpoint[key] for key in ((kind, "ema") if kind == "model" else (kind,))}
    saved = checkpoint[f"{kind}s"] | {k: value for k, value in mains.items() if value is not None}
    targets = target if isinstance(target, Mapping) else {kind: target}
    for key in targets:
        if key not in saved:
            choice = f"pass a dict with keys among {', '.join(saved)}"
            raise Mismatch(f"it has no {key}; {choice}" if saved else f"it has no {kind} state")
    partial_keys = checkpoint["source"].get("partial", ())
    if shard := next((key for key in targets if key in partial_keys), None):
        raise Mismatch(f"it holds only a shard of {shard}")
    return [(key, saved[key], each) for key, each in targets.items()]


def _plan_model(key: str, saved: dict[str, Any], module: torch.nn.Module) -> _Plan:
    own = module.state_dict(keep_vars=True)
    change = renaming(list(own))
    names = change.names or {name: name for name in own}
    weights: Any = OrderedDict((name, saved[bare]) for name, bare in names.items() if bare in saved)
    if not weights and (own or saved):
        raise Mismatch(
            f"no key of {key} matches: it has {_some(list(saved))}, "
            f"and the model {_some(list(names.values()))}"
        )
    _check_shapes(weights, own, names)
    # Safetensors files leave out all but one of the keys that are tied.
    tied = {id(own[name]): value for name, value in weights.items()}
    weights.update({n: tied[id(v)] for n, v in own.items() if n not in weights and id(v) in tied})
    if metadata := getattr(saved, "_metadata", None):
        modules = ((m, module_name(m, change)) for m in getattr(own, "_metadata", ()))
        weights._metadata = {wrapped: metadata[m] for wrapped, m in modules if m in metadata}
    # BatchNorm supplies this counter itself when a file predates it.
    missing = [names[n] for n in own if n not in weights and not n.endswith("num_batches_tracked")]
    unexpected = sorted(saved.keys() - set(names.values()))
    gaps = [f"missing from {key}: {_some(missing)}"] * bool(missing)
    gaps += [f"unexpected in {key}: {_some(unexpected)}"] * bool(unexpected)
    return partial(module.load_state_dict, weights, strict=False), gaps


def _check_shapes(weights: dict[str, Any], own: dict[str, Any], names: dict[str, str]) -> None:
    """Only parameters: observers and lazy modules resize themselves as they load."""
    for name, value in weights.items():
        if type(own[name]) is torch.nn.Parameter and isinstance(value, torch.Tensor):
            found, wanted = list(value.shape), list(own[name].shape)
            if found != wanted:
                raise Mismatch(f"{names[name]} has the shape {found}, and the model's {wanted}")


def _plan_optimizer(key: str, saved: Any, optimizer: Any) -> _Plan:
    groups = saved.get("param_groups") if isinstance(saved, dict) else None
    if groups is not None and hasattr(optimizer, "param_groups"):
        found, wanted = ([len(g["params"]) for g in gs] for gs in (groups, optimizer.param_groups))
        if found != wanted:
            raise Mismatch(f"{key} has groups of {found} parameters, and the optimizer {wanted}")
        # A distributed checkpoint drops an empty `state`.
        saved = {"state": {}, **saved}
    elif isinstance(optimizer, torch.optim.Optimizer):
        raise Mismatch(f"{key} is in its framework's own format, which torch's optimizers lack")
    return partial(optimizer.load_state_dict, saved), []


def _some(keys: list[str]) -> str:
    rest = f" and {len(keys) - _NAMED:,} more" if len(keys) > _NAMED else ""
    return (", ".join(keys[:_NAMED]) or "no keys") + rest
