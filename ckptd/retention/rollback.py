"""What a rollback takes away."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptd.discovery.scopes import family
from ckptd.records import Record, by_series


class Rollback(NamedTuple):
    """At the time `at`, the user went back to a save that was written at the time `to`."""

    to: float
    at: float


def is_undone(record: Record, rollbacks: Mapping[str, Rollback]) -> bool:
    """Whether it stayed in place only because its name has no position, such as `last.ckpt`."""
    if record.save.position or not (last := rollbacks.get(family(record.save.run))):
        return False
    return record.save.mtime > last.to and record.arrival.at <= last.at


def after_latest_good(records: Sequence[Record]) -> Iterator[Record]:
    """A save that is tied to a bad one is no place to go back to."""
    present = [record for record in records if record.place == "present"]
    bad = {anchor for record in present if not record.is_good for anchor in record.save.anchors}
    for series in by_series(present).values():
        good = [record for record in series if record.is_good and bad.isdisjoint(record.save.ties)]
        if good and good[-1].save.position:
            yield from (record for record in series if record.order > good[-1].order)


def after(target: Record, records: Sequence[Record]) -> list[Record]:
    """Whatever a trainer would prefer to `target`, be it by position or by time."""
    series = {target.series_key} | {r.series_key for r in records if r.path in target.save.ties}
    return [
        record
        for record in sorted(records, key=lambda record: record.order)
        if record.place == "present"
        and record.series_key in series
        and record.save.position != target.save.position
        and (record.save.position > target.save.position or record.order > target.order)
    ]
