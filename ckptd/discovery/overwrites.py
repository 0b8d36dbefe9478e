"""What shows only when a save is compared with the one that its files were written over."""

from collections.abc import Sequence

from ckptd.discovery import words as table
from ckptd.discovery.cover import lost_tensors
from ckptd.discovery.scan import MTIME
from ckptd.filesystem.paths import basename
from ckptd.records import Record, Save


def flaw_of_overwrite(save: Save, earlier: Sequence[Record]) -> str | None:
    """A flawed version is the standard for the next, so a second one like it is accepted."""
    versions = [record.save for record in earlier if record.ordinal or record.mixed]
    if not versions:
        return None
    if stale := _stale_member(save, versions[0]):
        return f"{basename(stale)} is still that of the save before"
    last = max(versions, key=lambda version: version.mtime)
    # Without a counter that has gone on, a smaller network may be a new experiment.
    counters = (save.step, last.step), (save.epoch, last.epoch)
    goes_on = any(now is not None and then is not None and now > then for now, then in counters)
    now, then = save.amount, last.amount
    return lost_tensors(now, then) if goes_on and now and then else None


def is_written_at_once(save: Save) -> bool:
    """Whether its weights and optimizers are within a second, and so not of two saves."""
    times = [save.files[path][MTIME] / 1e9 for path in save.essential]
    return len(times) > 1 and max(times) - min(times) < 1


def _stale_member(save: Save, before: Save) -> str | None:
    """The member that still belongs to the previous save, though others were written again."""
    members = [path for path in save.essential if path in before.files]
    stale = [path for path in members if save.files[path][:3] == before.files[path][:3]]
    fresh = [path for path in members if path not in stale]
    for path in stale if fresh else ():
        was_apart = abs(before.files[fresh[0]][MTIME] - before.files[path][MTIME])
        is_apart = abs(save.files[fresh[0]][MTIME] - save.files[path][MTIME])
        # A member that was not rewritten last time either is simply constant.
        if 3 * was_apart < is_apart or path.endswith(table.DISTRIBUTED_METADATA):
            return path
    return None
