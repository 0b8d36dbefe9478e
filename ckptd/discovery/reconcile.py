"""Bringing the catalog's records up to date with the saves that are there now."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from msgspec.structs import replace

from ckptd.discovery.attempts import place
from ckptd.discovery.identities import as_retired
from ckptd.discovery.scan import BURST, MTIME, Stamp, newest_time
from ckptd.findings import Verdict
from ckptd.records import WHOLE, Record, Save, Status, by_series

# A broken file may still be written until it has been left alone for this many seconds.
QUIET = 60.0
# What a record takes over from a verdict, and from the record of the same save under other stamps.
_FOUND = "problem", "warnings", "digest", "norm", "nonfinite", "model_nan"
_HISTORY = "id", "attempt", "ordinal", "first_sight", "rebuilt", "arrival", "slimmed"


def _status(kind: str, save: Save, now: float) -> Status:
    """`kind` is a verdict's status or a fault's kind."""
    if kind == "truncated":
        return "incomplete" if now - newest_time(save.files, MTIME) < QUIET else "corrupt"
    return cast(Status, {"changed": "incomplete", "unreadable": "unsupported"}.get(kind, kind))


def new_record(save: Save, now: float) -> Record:
    identity = ascii((save.anchors, save.files)).encode()
    record = Record(id=hashlib.blake2b(identity, digest_size=8).hexdigest(), save=save)
    if save.fault:
        return replace(record, status=_status(save.fault[0], save, now), problem=save.fault[1])
    return record


def with_verdict(record: Record, verdict: Verdict, now: float) -> Record:
    status = _status(verdict.status, record.save, now)
    retry_at = now if verdict.status == "unreadable" or status == "incomplete" else None
    found = {name: getattr(verdict, name) for name in _FOUND}
    return replace(record, status=status, retry_at=retry_at, **found)


def predecessors(saves: Sequence[Save], records: Sequence[Record]) -> list[list[Record]]:
    """For each save, the records that have had one of its paths, the most recent first."""
    by_path = defaultdict(list)
    for record in records:
        for path in {*record.save.anchors, *record.save.files}:
            by_path[path].append(record)
    return [
        sorted(
            {
                r.id: r for path in (*save.anchors, *save.files) for r in by_path.get(path, ())
            }.values(),
            key=lambda r: (r.place != "present", -r.ordinal, -r.save.mtime),
        )
        for save in saves
    ]


def carried_over(save: Save, earlier: Sequence[Record], now: float) -> Record | None:
    """The record of a save whose files have not changed, with what discovery now says of it."""
    for record in earlier:
        if record.save.files != save.files or record.place == "pruned":
            continue
        if record.save == save and record.place == "present" and not save.fault:
            return record
        if save.fault or record.save.fault:
            judged = new_record(save, now)
            record = replace(record, status=judged.status, problem=judged.problem)
        if (record.save.step, record.save.epoch) != (save.step, save.epoch):
            record = replace(record, copy=None, plotted=False)
        plotted = record.plotted and record.save.series == save.series
        return replace(record, save=save, place="present", retired=False, plotted=plotted)
    return None


def succeeding(new: Record, earlier: Sequence[Record]) -> Record:
    """A changed save's record: the old one if it is the same save, as after `cp -r` or `touch`."""
    last_whole = next((record for record in earlier if record.ordinal), None)
    was_there = any(record.place == "present" for record in earlier)
    for old in (record for record in earlier if record.ordinal):
        same_content = new.digest is not None and old.digest == new.digest
        before, after = _core(old.save), _core(new.save)
        # It gained a member, or was renamed out of the trash by hand.
        same_files = all(after.get(path, ())[:3] == stamp[:3] for path, stamp in before.items())
        is_rewritten = old.place == "present" or (
            old.place == "gone" and was_there and old is last_whole
        )
        if same_files or (same_content and is_rewritten):
            return replace(
                new,
                **{name: getattr(old, name) for name in _HISTORY},
                pinned=old.pinned or any(r.pinned for r in earlier if r.place == "present"),
                logged=old.logged and same_content,
                plotted=old.plotted and same_content,
                score=old.score if same_content or before == after else None,
                copy=(old.copy or new.copy) if same_content else new.copy,
            )
    keeps_pin = any(r.pinned and (r.save.position or not r.ordinal) for r in earlier[:1])
    return replace(new, pinned=keeps_pin)


def _core(save: Save) -> dict[str, Stamp]:
    return {path: save.files[path] for path in save.essential or save.files}


def reconcile(present: Sequence[Record], records: Sequence[Record]) -> list[Record]:
    """All records, given those of the saves that are there now."""
    ids = {record.id for record in present}
    before = {record.id: record for record in records}
    renamed = {before[r.id].series_key: r.save for r in present if r.id in before and r.ordinal}
    still_used = {record.series_key for record in present}
    overwritten = {r.series_key for r in present if not r.save.position}
    spoiled = {a for r in present if r.status not in ("ok", "unchecked") for a in r.save.anchors}
    result = list(present)
    for record in (record for record in records if record.id not in ids):
        if record.status not in WHOLE and not record.mixed and record.place != "pruned":
            continue
        if record.series_key not in still_used and (now := renamed.get(record.series_key)):
            save = replace(record.save, run=now.run, series=now.series, network=now.network)
            record = replace(record, save=save)
        if record.place != "pruned":
            is_spoiled = record.is_there and not spoiled.isdisjoint(record.save.anchors)
            is_written_over = record.series_key in overwritten or is_spoiled
            lives_on = is_written_over and record.copy and not record.retired
            record = replace(record, place="replaced" if lives_on else "gone")
        result.append(record)
    return list(_placed(result, before))


def _placed(records: list[Record], before: dict[str, Record]) -> Iterator[Record]:
    """Each naming pattern's records, with new whole saves placed in their series."""
    by_pattern = defaultdict(list)
    for record in records:
        by_pattern[record.series_key[:2]].append(record)
    for namesakes in by_pattern.values():
        if _is_a_new_experiment(namesakes, before):
            namesakes = [as_retired(r) if r.ordinal else r for r in namesakes]
        last_attempt = max((record.attempt for record in namesakes if record.ordinal), default=0)
        all_series = by_series(namesakes).values()
        for series in sorted(all_series, key=lambda each: min(r.save.mtime for r in each)):
            known = [r for r in series if r.ordinal and not r.retired]
            arrivals = [r for r in series if not r.ordinal and r.status in WHOLE]
            placed = list(place(arrivals, known, last_attempt)) if arrivals else []
            attempt = max((r.attempt for r in (*known, *placed)), default=1)
            last_attempt = max(last_attempt, attempt if placed else 0)
            yield from (record for record in series if record.ordinal)
            yield from placed
            broken = (r for r in series if not r.ordinal and r.status not in WHOLE)
            yield from (replace(record, attempt=attempt) for record in broken)


def _is_a_new_experiment(namesakes: list[Record], before: dict[str, Record]) -> bool:
    known = [record for record in namesakes if record.ordinal and not record.retired]
    arrivals = [record for record in namesakes if not record.ordinal and record.status in WHOLE]
    if not arrivals or not known or any(record.place == "present" for record in known):
        return False
    first, top = min(arrivals, key=lambda r: r.position), max(known, key=lambda r: r.position)
    if any(before[record.id].is_there for record in known):
        # An overwritten name is never there twice, so it has to have been seen missing. A lone
        # numbered file may have been written again by another rank, or by a run that diverged.
        at_once = first.save.mtime - top.save.mtime < BURST
        rewritten = first.path == top.path and (at_once or first.status == "nonfinite")
        is_left_over = any(record.id in before for record in arrivals)
        if rewritten or is_left_over or not top.save.position:
            return False
    return first.position <= top.position
