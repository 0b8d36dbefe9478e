"""The operation `verify`: read in full the saves that are new, and copy those that need it."""

import time

from msgspec.structs import replace

from ckptd.engine.arrivals import place_in_series
from ckptd.engine.copies import copied_if_possible
from ckptd.engine.run import Run
from ckptd.engine.verdicts import verified
from ckptd.records import Record
from ckptd.retention import copies


def verify(run: Run, record: Record) -> None:
    if record.status == "unchecked":
        run.put(verified(run, record))


def _needs_check(record: Record, now: float) -> bool:
    retries = record.retry_at is not None and record.retry_at <= now
    return record.place == "present" and (record.status == "unchecked" or retries)


def verify_new(run: Run, *, copy: bool, seconds: float = float("inf")) -> None:
    """Check what has not been, each series' newest first. Stops after about `seconds`."""
    deadline = time.monotonic() + seconds
    now, settings = run.now, run.policy.settings
    is_followed = run.policy.live and now < run.state.followed_until and settings.keep_copies != 0
    hopeful = copies.newest(run.all, lambda r: r.is_good or _needs_check(r, now))
    good_so_far: dict[object, int] = {}
    # Numbered saves go before `last.pth`, which may then share their copy.
    for record in sorted(hopeful, key=lambda record: not record.save.position):
        newer = good_so_far.get(record.series_key, 0)
        if _needs_check(record, now):
            if time.monotonic() > deadline and newer:
                continue
            need = copies.on_arrival(record, newer, settings, now) if copy else None
            # `follow` is owed even a save that the daemon was too slow to serve as latest.
            is_owed = copy and is_followed and now - record.save.mtime < copies.LINGER
            record = copied_if_possible(run, record, copies.Need.LATEST if is_owed else need)
            if record.copy and is_owed:
                record = replace(record, copy=replace(record.copy, until=now + copies.LINGER))
            run.put(record)
        good_so_far[record.series_key] = newer + record.is_good
    if any(record.status == "ok" and not record.ordinal for record in run.records.values()):
        place_in_series(run, run.present)
