"""When numbered files may be something other than a series, so that none is pruned."""

import shlex
from collections.abc import Sequence
from itertools import pairwise

from ckptd.discovery import words as table
from ckptd.discovery.counters import evenly_spaced
from ckptd.discovery.grouping import Strand
from ckptd.discovery.items import counter
from ckptd.discovery.wholeness import Draft

_KNOWN_LABELS = table.GENERIC | table.NETWORK_ROLE | table.AVERAGED | {""}


def doubt(leader: Strand, whole: Sequence[Draft], partners: Sequence[Strand]) -> str | None:
    """Why the series is served but not pruned. `whole` is in order of position.

    `partners` are series saved along with it, which may have the evidence that it lacks.
    """
    if not whole or not leader.stream.fields or leader.stream.evidence == "pattern":
        return None
    vouched = any(p.subject == leader.subject and p.stream.evidence == "counter" for p in partners)
    if vouched or not (cause := _cause(leader, whole)):
        return None
    if leader.stream.evidence == "time":
        return cause
    return f"{cause}; --pattern {shlex.quote(leader.stream.template)} would prune these"


def _cause(leader: Strand, whole: Sequence[Draft]) -> str | None:
    stream = leader.stream
    outlines = [file.outline for draft in whole for file in draft.files]
    resumable = any(outline.optimizer for outline in outlines)
    named_a_save = leader.name.has(table.SAVE)
    has_network = any(outline.weights == "network" for outline in outlines)
    if leader.name.has(table.NOT_WEIGHTS) and not resumable:
        return "may not be weights"
    if not (has_network or resumable or leader.name.has(table.GENERIC)):
        return "holds tensors, but no network that ckptd recognises"
    if stream.evidence in ("word", "counter"):
        return None
    shapes = {tuple(f.outline.shapes for f in d.files if f.outline.weights) for d in whole}
    if has_network and len(shapes) > 1:
        return "may be models of different sizes"
    if stream.evidence == "time":
        rising = _counters_rise(whole)
        return (
            None if stream.label in table.SAVE and rising is not False else "may be separate runs"
        )
    if named_a_save and stream.label in _KNOWN_LABELS:
        return None
    numbers = [position[-1] for position in {*stream.items, *stream.remembered}]
    regular = evenly_spaced(numbers)
    if _counters_rise(whole) is False and (not regular or stream.label not in _KNOWN_LABELS):
        return "may be separate runs"
    return None if regular or resumable or named_a_save else "may be an ensemble"


def _counters_rise(whole: Sequence[Draft]) -> bool | None:
    """Whether a step or epoch inside goes up with the names; None where there is none to see."""
    verdict = None
    for field in ("step", "epoch"):
        counts = [count for d in whole if (count := counter(d.files, field)) is not None]
        if len(counts) > 1 and any(counts):
            if counts[0] < counts[-1] and all(a <= b for a, b in pairwise(counts)):
                return True
            verdict = False
    return verdict
