"""When numbered files may be something other than a series, so that none is pruned."""

import shlex
from collections.abc import Container, Sequence
from itertools import pairwise

from ckptd.discovery import words as table
from ckptd.discovery.counters import counts_like, evenly_spaced, is_progression, rise
from ckptd.discovery.drafts import Draft
from ckptd.discovery.grouping import Strand
from ckptd.discovery.names import parse
from ckptd.discovery.positions import counters_overrule, may_rise_by_chance, why_separate_runs
from ckptd.discovery.scopes import is_labelled

_KNOWN_LABELS = (table.GENERIC | table.NETWORK_ROLE | table.AVERAGED | {""}) - {"q"}
_JOB_IDS = 100_000


def numbering(leader: Strand, whole: Sequence[Draft], counted: Container[str]) -> tuple[str, bool]:
    """Why the numbers may be settings, if they may, and whether the counters inside give the order.

    `counted` are saves whose counters overruled their names, on evidence that may be gone.
    """
    stream = leader.stream
    if not stream.fields or stream.evidence in ("pattern", "time"):
        return "", False
    by_counter = any(save.items[0].path in counted for save in whole) or counters_overrule(whole)
    cause = why_separate_runs(whole)
    if not cause and may_rise_by_chance(whole, len(stream.remembered)):
        cause = "too few saves show yet that the counters inside follow the names"
    if not cause:
        return "", by_counter
    is_stuck = len({save.counts for save in whole}) == 1 and any(whole[0].counts)
    return _with_way_out(f"may be separate runs: {cause}", leader), by_counter or is_stuck


def doubt(leader: Strand, whole: Sequence[Draft]) -> str | None:
    """Why the series is served but not pruned. `whole` is in order of position."""
    stream = leader.stream
    if not whole or not stream.fields or stream.evidence == "pattern":
        return None
    cause = _no_weights(leader, whole) or _no_positions(leader, whole)
    return _with_way_out(cause, leader) if cause and stream.evidence != "time" else cause


def _with_way_out(cause: str, leader: Strand) -> str:
    return f"{cause}; --pattern {shlex.quote(leader.stream.template)} would prune these"


def _no_weights(leader: Strand, whole: Sequence[Draft]) -> str | None:
    if any(draft.has_optimizer for draft in whole):
        return None
    named_a_model = leader.name.has(table.GENERIC)
    only_says_result = table.RESULT.issuperset(leader.subject[0]) and leader.name.has(table.RESULT)
    if leader.name.has(table.NOT_WEIGHTS) or (only_says_result and not named_a_model):
        return "may not be weights"
    if not named_a_model and not any(i.has_network for draft in whole for i in draft.items):
        return "holds tensors, but no network that ckptd recognises"
    return None


def _no_positions(leader: Strand, whole: Sequence[Draft]) -> str | None:
    stream = leader.stream
    columns = zip(*(draft.counts for draft in whole), strict=True)
    named = [draft.position[-1] for draft in whole]
    if stream.evidence in ("word", "counter") or any(counts_like(named, c) for c in columns):
        return None
    folders = map(parse, stream.directory.split("/")[-2:])
    if stream.evidence == "pace" or any(map(is_labelled, folders)):
        return "may be parts of one save"
    mains = (next((f for f in d.own if f.outline.weights == "network"), None) for d in whole)
    if len({file.outline.shapes for file in mains if file}) > 1:
        return "may be models of different sizes"
    rising = rise([draft.counts for draft in whole])
    if stream.evidence == "time":
        return None if stream.label in table.SAVE and rising else "may be separate runs"

    return _no_counter(leader, whole, rising)


def _no_counter(leader: Strand, whole: Sequence[Draft], rising: bool | None) -> str | None:
    """The doubt about a bare number that no counter inside agrees with."""
    stream, name = leader.stream, leader.name
    numbers = sorted({position[-1] for position in stream.positions})
    is_known = stream.label in _KNOWN_LABELS and not name.has(table.MARKER)
    if stream.label in table.COUNT - _KNOWN_LABELS:
        is_steps = evenly_spaced(numbers) and is_progression(numbers)
        return None if is_steps else "may be separate runs"
    resumable = any(draft.has_optimizer for draft in whole)
    regular = evenly_spaced(numbers) and (is_known or resumable or is_progression(numbers))
    if not (regular or rising) and numbers[0] > max(_JOB_IDS, 0.9 * numbers[-1]):
        return "may be separate jobs"
    may_count_things = name.has(table.MARKER) or stream.label in table.INDEXED
    vouched_for = (resumable or name.has(table.SAVE)) and (rising or not may_count_things)
    if regular or vouched_for or (is_known and _is_sporadic(numbers, whole)):
        return None
    return "may be an ensemble"


def _is_sporadic(numbers: Sequence[float], whole: Sequence[Draft]) -> bool:
    """Saved in order at odd times, as on each improvement, unlike indices with a gap, or seeds."""
    is_sparse = len(numbers) > 3 and len(numbers) < 0.75 * (numbers[-1] - numbers[0] + 1)
    in_order = all(earlier.mtime <= later.mtime for earlier, later in pairwise(whole))
    return is_sparse and in_order and table.USUAL_SEEDS.isdisjoint(numbers)
