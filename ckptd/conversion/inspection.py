"""`inspect`: everything about one save that a person would ask."""

import math
from collections import Counter
from typing import Any

from msgspec import Struct

from ckptd.conversion.examine import examine
from ckptd.conversion.saves import OpenSave, opened
from ckptd.conversion.statuses import naming
from ckptd.errors import Corrupt
from ckptd.findings import Request, Verdict
from ckptd.formats.content.tensors import Composite, Tensor
from ckptd.formats.content.walk import tensors_in
from ckptd.formats.writers.fused import Progress
from ckptd.normalize.config import settings
from ckptd.normalize.parts import Part

_OF_THE_VERDICT = ("status", "problem", "warnings", "norm", "digest")


class PartSummary(Struct, kw_only=True):
    """`parameters` counts elements, buffers included and tied ones once."""

    key: str
    role: str
    tensors: int
    parameters: int
    bytes: int
    dtypes: list[str]
    devices: list[str]
    removed_prefixes: list[str]


class Inspection(Struct, kw_only=True):
    files: dict[str, int]
    formats: list[str]
    normalized: bool
    step: int | None
    epoch: int | None
    parts: list[PartSummary]
    metrics: dict[str, float]
    config: dict[str, str]
    inert: list[str]
    status: str
    problem: str | None
    warnings: tuple[str, ...]
    norm: float | None
    digest: str | None


def inspect(request: Request, progress: Progress | None = None) -> Inspection:
    """Damage to the data is reported; damage that hides the structure raises."""
    with naming(request), opened(request) as save:
        try:
            with save.blamed():
                verdict = examine(save, progress=progress)[0]
        except Corrupt as error:
            verdict = Verdict(status="corrupt", problem=str(error))
        documents = save.documents.values()
        return Inspection(
            files=save.sizes(),
            formats=sorted({document.format for document in documents}),
            normalized=save.copy is not None,
            step=request.step,
            epoch=request.epoch,
            parts=_summaries(save),
            metrics=request.metrics,
            config=settings(save.config),
            inert=save.inert,
            **{name: getattr(verdict, name) for name in _OF_THE_VERDICT},
        )


def _summaries(save: OpenSave) -> list[PartSummary]:
    parts = save.parts
    roles = {parts.ema: "ema", parts.model: "model", parts.optimizer: "optimizer"}
    found = [
        *(_summary(p, roles.get(p, "shard" if p.partial else "network")) for p in parts.networks),
        *(_summary(p, roles.get(p, "other optimizer")) for p in parts.optimizers),
    ]
    in_parts = {t.view for p in (*parts.networks, *parts.optimizers) for t in tensors_in(p.value)}
    in_parts |= {piece.view for piece in parts.views}
    rest = [tensor for tensor in tensors_in(save.original) if tensor.view not in in_parts]
    return found + [_summary(Part("", "", (), rest), "other tensors")] * bool(rest)


def _summary(part: Part, role: str) -> PartSummary:
    tensors: list[Tensor] = tensors_in(part.value)
    distinct = {tensor.view: tensor for tensor in tensors}.values()
    values: Any = part.value.values() if isinstance(part.value, dict) else ()
    meta = [each for each in values if type(each) is Composite and each.values is None]
    counted: list[Tensor | Composite] = [*distinct, *meta]
    dtypes = Counter(tensor.dtype.name for tensor in counted)
    return PartSummary(
        key=part.key,
        role=role,
        tensors=len(tensors) + len(meta),
        parameters=sum(math.prod(tensor.shape) for tensor in counted),
        bytes=sum(tensor.nbytes for tensor in distinct),
        dtypes=[name for name, _ in dtypes.most_common()],
        devices=sorted({tensor.storage.device for tensor in distinct} | {m.layout for m in meta}),
        removed_prefixes=list(part.renaming.removed),
    )
