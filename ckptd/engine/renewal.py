"""Making an earlier release's copy again, from itself: the trainer's files may be gone."""

from contextlib import suppress

from msgspec.structs import replace

from ckptd.engine import gate
from ckptd.engine.room import room_for
from ckptd.engine.run import Run
from ckptd.engine.verdicts import copy_at, request_for
from ckptd.errors import WorkerError
from ckptd.records import COPY_VERSION, Record
from ckptd.retention.copies import Need


def renew_copies(run: Run) -> None:
    for key in [record.id for record in run.all if _is_old(record)]:
        if (copy := run.records[key].copy) and not run.failures:
            with run.tolerating(), room_for(run.tree, copy.size, Need.BACKUP) as has_room:
                if has_room:
                    renewed(run, run.records[key])


def _is_old(record: Record) -> bool:
    return record.copy is not None and record.copy.version < COPY_VERSION


def renewed(run: Run, record: Record) -> Record:
    """A copy that would be the same, or cannot be read, stays. Raises OSError if writing fails."""
    if not (_is_old(record) and (old := run.copy_of(record))):
        return record
    new = (old.parent if run.store else gate.swept_cache()) / f"{old.stem}-{COPY_VERSION}.pth"
    request = request_for(record.save, run.root, run.policy.settings)
    request = replace(request, files={old.name: str(old)}, destination=str(new))
    verdict = None
    with suppress(WorkerError, FileNotFoundError, PermissionError):
        request = replace(request, mode=old.stat().st_mode & 0o666, only_if_outdated=True)
        verdict = run.tree.reader.check(request, old.stat().st_size)
    twins = [(each, each.copy) for each in run.all if each.copy and run.copy_of(each) == old]
    if not (verdict and verdict.status == "ok" and new.exists()):
        run.put(*(replace(r, copy=replace(c, version=COPY_VERSION)) for r, c in twins))
        return run.records[record.id]
    for twin, was in twins:
        copy = replace(copy_at(run, new), until=was.until, lent=was.lent)
        run.put(replace(twin, copy=copy, warnings=verdict.warnings))
    # The old file is swept once no record names it, so the new name must be on disk first.
    try:
        run.publish()
    except BaseException:
        run.put(*(twin for twin, _ in twins))
        raise
    return run.records[record.id]
