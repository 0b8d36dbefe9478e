"""Loading a checkpoint's weights, strictly, into what `make_model` returned."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ckptd.errors import EvaluatorError
from ckptd.evaluation.scores import description

_COMPILED = "_orig_mod."


def make_ready(built: Any, checkpoint: Mapping[str, Any], device: torch.device) -> None:
    """Give a Module, or each of a dict of them, its weights, its device and eval mode."""
    networks = built if isinstance(built, Mapping) and built else {None: built}
    for key, network in networks.items():
        if not isinstance(network, nn.Module):
            raise EvaluatorError(
                f"make_model returned {description(network)}; "
                "it must return a Module, or a dict of Modules"
            )
        try:
            _load(network, _weights_for(key, checkpoint))
        except _Misfit as misfit:
            which = "the model" if key is None else f"the model {key!r}"
            raise EvaluatorError(f"{which} does not fit the weights: {misfit}") from None
        if isinstance(network, nn.DataParallel):
            network.device_ids = []  # It would insist on the first GPU, whatever the device.
        network.to(device)
        network.eval()


class _Misfit(Exception):
    pass


def _weights_for(key: str | None, checkpoint: Mapping[str, Any]) -> Any:
    networks = {"model": checkpoint["model"], "ema": checkpoint["ema"], **checkpoint["models"]}
    weights = checkpoint["model"] if key is None else networks.get(key)
    if weights is not None:
        return weights
    present = ", ".join(map(str, checkpoint["models"])) or "none"
    if key is None:
        raise EvaluatorError(
            f"the checkpoint's main network cannot be told (it has {present}); "
            "name it with --model-key, or return a dict from make_model"
        )
    raise EvaluatorError(f"the checkpoint has no network {key!r} (it has {present})")


def _load(network: nn.Module, weights: Mapping[str, Any]) -> None:
    while isinstance(network, nn.DataParallel) or "_orig_mod" in network._modules:
        network = next(network.children())
    own = network.state_dict()
    if not weights.keys() <= own.keys():
        wrapped = {name.replace(_COMPILED, "").removeprefix("module."): name for name in own}
        weights = {n if n in own else wrapped.get(n, n): value for n, value in weights.items()}
    try:
        missing, unexpected = network.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        reasons = [line.strip() for line in str(error).splitlines()[1:]] or [str(error)]
        raise _Misfit(_few(reasons, 1)) from None
    # Hugging Face saves one name of a tied pair; loading that one has filled the other.
    filled = {_memory_of(own[name]) for name in weights if name in own} - {None}
    missing = [name for name in missing if _memory_of(own.get(name)) not in filled]
    problems = [f"the checkpoint lacks {_few(missing)}"] if missing else []
    problems += [f"the model lacks {_few(unexpected)}"] if unexpected else []
    if problems:
        raise _Misfit("; ".join(problems))


def _memory_of(value: Any) -> tuple[object, ...] | None:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided or not value.data_ptr():
        return None
    return value.data_ptr(), value.shape, value.stride()


def _few(names: Sequence[str], count: int = 3) -> str:
    rest = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + rest
