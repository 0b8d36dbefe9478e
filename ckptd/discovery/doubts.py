"""When numbered files may be something other than a series, so that none is pruned."""

import shlex
from collections.abc import Sequence

from ckptd.discovery import words as table
from ckptd.discovery.counters import counts_like, evenly_spaced, is_progression, rise
from ckptd.discovery.grouping import Strand
from ckptd.discovery.items import counter
from ckptd.discovery.names import parse
from ckptd.discovery.scopes import is_labelled
from ckptd.discovery.wholeness import Draft

_KNOWN_LABELS = table.GENERIC | table.NETWORK_ROLE | table.AVERAGED | {""}


def doubt(leader: Strand, whole: Sequence[Draft]) -> str | None:
    """Why the series is served but not pruned. `whole` is in order of position."""
    stream = leader.stream
    if not whole or not stream.fields or stream.evidence == "pattern":
        return None
    cause = _no_weights(leader, whole) or _no_positions(leader, whole)
    if not cause or stream.evidence == "time":
        return cause
    return f"{cause}; --pattern {shlex.quote(stream.template)} would prune these"


def _no_weights(leader: Strand, whole: Sequence[Draft]) -> str | None:
    outlines = [file.outline for draft in whole for file in draft.files]
    if any(outline.optimizer for outline in outlines):
        return None
    named_a_model = leader.name.has(table.GENERIC)
    if leader.name.has(table.NOT_WEIGHTS) or (leader.is_result and not named_a_model):
        return "may not be weights"
    if not named_a_model and not any(outline.weights == "network" for outline in outlines):
        return "holds tensors, but no network that ckptd recognises"
    return None


def _no_positions(leader: Strand, whole: Sequence[Draft]) -> str | None:
    stream = leader.stream
    columns = [[counter(draft.files, field) for draft in whole] for field in ("step", "epoch")]
    named = [draft.position[-1] for draft in whole]
    if stream.evidence in ("word", "counter") or any(counts_like(named, c) for c in columns):
        return None
    if any(is_labelled(parse(folder)) for folder in stream.directory.split("/")[-2:]):
        return "may be parts of one save"
    mains = (next((f for f in d.own if f.outline.weights == "network"), None) for d in whole)
    if len({file.outline.shapes for file in mains if file}) > 1:
        return "may be models of different sizes"
    rising = rise(columns)
    if stream.evidence == "time":
        return None if stream.label in table.SAVE and rising else "may be separate runs"

    numbers = [position[-1] for position in {*stream.items, *stream.remembered}]
    is_known = stream.label in _KNOWN_LABELS and not leader.name.has(table.MARKER)
    resumable = any(file.outline.optimizer for draft in whole for file in draft.files)
    regular = evenly_spaced(numbers) and (is_known or resumable or is_progression(numbers))
    if rising is False and not (regular and is_known):
        return "may be separate runs"
    vouched_for = resumable or leader.name.has(table.SAVE)
    return None if regular or (vouched_for and (is_known or rising)) else "may be an ensemble"
