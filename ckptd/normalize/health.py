"""Decides which non-finite values mean that training has diverged."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec import Struct

from ckptd.findings import Verdict
from ckptd.formats.content.tensors import Tensor
from ckptd.formats.content.walk import key_text, named_leaves, path_text
from ckptd.normalize.parts import Part, Parts
from ckptd.normalize.words import PADDED, tokens

if TYPE_CHECKING:
    from ckptd.formats.values.floats import Faults

# A tensor's faults and its number of values.
FaultsOf = Callable[[Tensor], tuple["Faults", int]]
_NAMED = 3


class _Finding(Struct, frozen=True):
    name: str
    nan: int
    infinite: int

    def __str__(self) -> str:
        counts = [f"{n:,} {kind}" for n, kind in ((self.nan, "NaN"), (self.infinite, "Inf")) if n]
        return f"{' and '.join(counts)} in {self.name}"


def weights_of(parts: Parts) -> list[Part]:
    """The parts whose health is the checkpoint's. An average counts only if it is all there is."""
    trained = [part for part in parts.networks if part is parts.model or not part.is_average]
    if not parts.networks:
        return parts.loose
    return (trained or parts.networks) + [part for part in parts.loose if part.value.parameter]


def judged(parts: Parts) -> list[Part]:
    return [
        *dict.fromkeys((*parts.networks, *weights_of(parts))),
        *parts.optimizers,
        *parts.shadows,
    ]


def judge(parts: Parts, faults_of: FaultsOf, exempt: tuple[str, ...], several: bool) -> Verdict:
    def findings(group: list[Part], strict: bool) -> list[_Finding]:
        return [each for part in group for each in _find(part, faults_of, exempt, strict, several)]

    weights = weights_of(parts)
    in_weights = findings(weights, strict=False)
    fatal = in_weights + findings(parts.optimizers, strict=True)
    averages = [part for part in (*parts.networks, *parts.shadows) if part not in weights]
    in_averages = findings(averages, strict=False)
    in_model = findings([parts.model], strict=False) if parts.model else in_weights
    return Verdict(
        status="nonfinite" if fatal else "ok",
        problem=_summary(fatal) if fatal else None,
        warnings=(f"its EMA weights are not finite: {_summary(in_averages)}",) * bool(in_averages),
        nonfinite=sum(finding.nan + finding.infinite for finding in fatal),
        model_nan=any(finding.nan for finding in in_model),
    )


def _find(
    part: Part, faults_of: FaultsOf, exempt: tuple[str, ...], strict: bool, several: bool
) -> Iterator[_Finding]:
    seen = set()
    saved_names = {new: old for old, new in part.renaming.names.items()}
    for path, tensor in named_leaves(part.value):
        if not isinstance(tensor, Tensor):
            continue
        faults, count = faults_of(tensor)
        if not any(faults) or tensor.view in seen:
            continue
        name = path_text((*part.path, *path))
        key = key_text(path[-1]) if path else name
        spellings = (name, path_text(path), key, saved_names.get(key, key), f"{part.key}.{key}")
        if any(fnmatchcase(each, glob) for each in spellings for glob in (*exempt, *PADDED)):
            continue
        # A mask is -Inf beside finite values, and an unset observer is infinite throughout.
        if strict or "weight" in tokens(key.rpartition(".")[2]):
            infinite = faults.positive + faults.negative
        else:
            infinite = faults.positive if sum(faults) < count else 0
        if faults.nan or infinite:
            seen.add(tensor.view)
            yield _Finding(f"{name} of {part.member}" if several else name, faults.nan, infinite)


def _summary(findings: list[_Finding]) -> str:
    text = ", ".join(map(str, findings[:_NAMED]))
    rest = len(findings) - _NAMED
    return f"{text}, and more in {rest:,} other tensor{'s' * (rest > 1)}" if rest > 0 else text
