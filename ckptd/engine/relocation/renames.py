"""What a save takes over from the record that it had under another path or in another store."""

import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ckptd.discovery.scan import Listing
from ckptd.discovery.scopes import family
from ckptd.engine.arrivals import record_files
from ckptd.engine.run import Run
from ckptd.filesystem import durable
from ckptd.filesystem.paths import join, relative
from ckptd.records import Record
from ckptd.store.bookmarks import Bookmark, inheriting, main_file
from ckptd.store.trash import Trash


def record_and_inherit(run: Run, listing: Listing) -> None:
    """Record what is there. A save that is new here may be an old one of a renamed run."""
    before = dict(run.records)
    record_files(run, listing)
    if not (arrived := [r for r in run.present if not _is_same(r, before.get(r.id))]):
        return
    bookmarks = run.tree.bookmarks(run.scope)
    run.put(*inheriting(arrived, bookmarks))
    histories = {h.stamp: h for h in bookmarks if h.history not in (None, run.scope)}
    backup_of = cache(lambda scope: (run.tree.store and run.tree.store.backup(scope)) or [])
    has_slimmed = False
    for record in (run.records[record.id] for record in arrived):
        if not (bookmark := histories.get(main_file(record.save)[1])):
            continue
        backup, known = backup_of(bookmark.history), (bookmark.name, bookmark.stamp)
        former = next((r for r in backup if main_file(r.save) == known), None)
        if not former or os.path.lexists(run.root / former.path):
            continue
        if former.slimmed:
            _take_slimming(run, record, former, bookmark)
            has_slimmed = True
        else:
            _take_history(run, record, former, backup)
    if has_slimmed:  # They may have been judged incomplete.
        record_files(run, listing)


def _is_same(record: Record, old: Record | None) -> bool:
    if old is None or old.place != "present":
        return False
    return old is record or main_file(old.save) == main_file(record.save)


def _take_slimming(run: Run, record: Record, former: Record, bookmark: Bookmark) -> None:
    """Its optimizer state moves to this scope's trash, so that `restore` still finds it."""
    slimmed = rebased(former, family(record.save.run), family(former.save.run)).slimmed
    run.put(record := replace(record, slimmed=slimmed))
    old, new = former.before_slimming, record.before_slimming
    if run.store and bookmark.history and old and new:
        with suppress(FileNotFoundError):  # Its former scope may be purging it just now.
            run.trash.take_from(Trash(run.store, bookmark.history), old, new)


def _take_history(run: Run, record: Record, former: Record, backup: list[Record]) -> None:
    """An overwritten name's earlier versions exist only as the copies of its former run."""
    run.put(replace(record, attempt=former.attempt, ordinal=former.ordinal))
    for old in (r for r in backup if r.series_key == former.series_key and r is not former):
        if old.copy and (copy := run.copy_of(old)) and copy.exists():
            moved = rebased(old, record.save.run, former.save.run)
            own = replace(old.copy, path=linked(copy, run))
            run.put(replace(moved, place="replaced", copy=own, plotted=False))


def linked(copy: Path, run: Run) -> str:
    """The path of a copy from elsewhere, once it is among this scope's own."""
    if not (store := run.store):
        return str(copy)
    path = store.made(store.copies(run.scope)) / copy.name
    try:
        os.link(copy, path)
    except FileExistsError:
        pass
    except OSError:  # Another file system, or one without hard links.
        with durable.replacing(path, copy.stat().st_mode & store.mode) as descriptor:
            shutil.copyfile(copy, f"/proc/self/fd/{descriptor}")
    return str(path.relative_to(store.path))


def rebased(record: Record, new: str, old: str = ".") -> Record:
    """The record, had the directory `old` been `new`."""

    def moved(path: str) -> str:
        return join(new, relative(path, old))

    save = record.save.moved(moved)
    if slimmed := record.slimmed:
        slimmed = replace(
            slimmed,
            originals={moved(path): each for path, each in slimmed.originals.items()},
            removed={moved(path): each for path, each in slimmed.removed.items()},
            digests={moved(path): each for path, each in slimmed.digests.items()},
            directories={moved(path): each for path, each in slimmed.directories.items()},
        )
    return replace(record, save=save, slimmed=slimmed)
