"""The operations `pin` and `unpin`."""

from collections.abc import Iterable

from msgspec.structs import replace

from ckptd.engine.copies import copy_on_demand
from ckptd.engine.run import Run
from ckptd.records import WHOLE, Record
from ckptd.store import pin_marks


def pin(run: Run, record: Record) -> None:
    assert run.store
    pin_marks.mark(run.store, run.scope, record)
    run.put(record := replace(record, pinned=True))
    run.publish()
    # Once its name is overwritten, this version exists only as its copy.
    if not record.save.position and record.status in WHOLE:
        copy_on_demand(run, record)


def unpin(run: Run, records: Iterable[Record]) -> None:
    assert run.store
    for record in records:
        pin_marks.unmark(run.store, run.scope, record)
        run.put(replace(record, pinned=False))
    run.state.changed_by_hand = run.now


def recover_pins(run: Run) -> None:
    """Pin again what the catalog has lost the pin of."""
    if store := run.tree.store:
        unpinned = (record for record in run.present if not record.pinned)
        run.put(*(replace(r, pinned=True) for r in pin_marks.marked(store, run.scope, unpinned)))
