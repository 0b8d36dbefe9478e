"""From a scope's listing to its records: what has arrived, changed or gone."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from msgspec.structs import replace

from ckptd.discovery import reconcile
from ckptd.discovery.attempts import dated
from ckptd.discovery.identities import STORE, Identity, renumbered, retired
from ckptd.discovery.overwrites import flaw_of_overwrite, is_written_at_once
from ckptd.discovery.scan import Listing
from ckptd.discovery.scopes import family, may_be_checkpoint
from ckptd.engine.copies import copied_if_possible
from ckptd.engine.run import Run
from ckptd.filesystem.birth import birth_time
from ckptd.findings import VERDICT_VERSION
from ckptd.records import Arrival, Record, Save, by_series
from ckptd.retention import copies
from ckptd.retention.origin import is_written_here


def record_files(run: Run, listing: Listing) -> None:
    """Record what is there. Only a save that replaces a known one is read in full."""
    patterns = run.policy.settings.pattern
    run.headers.take(listing, [record for record in run.all if record.ordinal or record.slimmed])
    # What cannot be listed is not thereby gone.
    run.is_unlisted = any(
        f.error and not may_be_checkpoint(p, patterns) for p, f in listing.items()
    )
    if run.is_unlisted:
        return
    _forget_verdicts_under_other_settings(run)
    _forget_old_refusals(run)

    saves = run.headers.saves
    known = {record.save.anchors[0] for record in run.records.values()}
    unknown = [save.anchors[0] for save in saves if save.anchors[0] not in known]
    run.recall(run.tree.catalog.archived_at(run.scope, unknown), archived=True)

    before, now = run.state.identities, _identities(run)
    has_moved = STORE in now and before.get(STORE, now[STORE]) != now[STORE]
    run.put(*renumbered(saves, run.all, was_copied=has_moved))
    run.state.identities = now if has_moved else before | now

    present: dict[str, Record] = {}
    for save, earlier in zip(saves, reconcile.predecessors(saves, run.all), strict=True):
        earlier = [record for record in earlier if record.id not in present]
        save = dated(save, earlier, run.now)
        record = reconcile.carried_over(save, earlier, run.now) or _changed(run, save, earlier)
        present[record.id] = replace(record, rebuilt=True) if run.is_rebuilt else record
    run.put(*retired(list(present.values()), run.all, before, now))
    place_in_series(run, list(present.values()))


def place_in_series(run: Run, present: list[Record]) -> None:
    """Give the saves that have become whole their attempt and order, and note how they came."""
    run.put_instead(reconcile.reconcile(present, run.all))
    for series in by_series(record for record in run.all if record.ordinal).values():
        last_pass = max(record.arrival.at for record in series)
        in_order = sorted(series, key=lambda record: record.ordinal)
        for before, record in pairwise([in_order[0], *in_order]):
            if record.place == "present" and not record.arrival.at:
                by_trainer = bool(last_pass) and is_written_here(
                    record.save, _begun(run, record.save), before, last_pass, run.now
                )
                run.put(replace(record, arrival=Arrival(run.scanned_at, by_trainer)))


def _begun(run: Run, save: Save) -> float:
    births = (birth_time(f"{run.root}/{path}") for path in save.essential or save.files)
    return min([save.mtime, *filter(None, births)])


def _identities(run: Run) -> dict[str, Identity]:
    """Those of the store and of each run's directory, if there are saves."""
    location = run.tree.location
    paths = {home: location.root / home for home in {family(s.run) for s in run.headers.saves}}
    paths |= {STORE: location.store} if location.store and paths else {}
    found = {}
    for name, path in paths.items():
        with suppress(OSError):
            found[name] = Identity(path.lstat().st_ino, birth_time(str(path)))
    return found


def _forget_verdicts_under_other_settings(run: Run) -> None:
    settings = run.policy.settings
    reading = settings.model_key, settings.ignore_nonfinite
    if reading == run.state.reading:
        return
    for record in (r for r in run.present if not r.save.fault and not r.mixed):
        if settings.model_key != run.state.reading[0]:
            record = replace(record, copy=None, score=None)
        run.put(replace(record, status="unchecked", problem=None))
    run.state.reading = reading


def _forget_old_refusals(run: Run) -> None:
    """An earlier release judged the padding of flat buffers, and could misread a save under way."""
    for record in run.present if run.state.verdict_version < VERDICT_VERSION else ():
        was_misread = record.mixed and is_written_at_once(record.save)
        if record.status == "nonfinite" or was_misread:
            run.put(replace(record, status="unchecked", problem=None, mixed=False))
    run.state.verdict_version = VERDICT_VERSION


def _changed(run: Run, save: Save, earlier: Sequence[Record]) -> Record:
    record = reconcile.new_record(save, run.now)
    if not save.fault and (problem := flaw_of_overwrite(save, earlier)):
        record = replace(record, status="incomplete", problem=problem, mixed=True)
        return replace(record, pinned=bool(save.position) and earlier[0].pinned)
    was_there = any(record.place == "present" for record in earlier)
    before = next((r for r in earlier if r.ordinal and r.place != "pruned" and was_there), None)
    if before and not save.fault:
        # Only the content tells a new save from a touched or copied one.
        twins = (
            other.digest for other in run.headers.saves if other.position and not save.position
        )
        likely_same = save.digest is not None and save.digest in (before.digest, *twins)
        wants_copy = (before.copy or not save.position) and run.policy.settings.keep_copies != 0
        need = copies.Need.BACKUP if wants_copy and not likely_same else None
        record = copied_if_possible(run, record, need)
    return reconcile.succeeding(record, earlier)
