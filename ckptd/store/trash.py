"""The trash: each pruned save in a directory of its own, beside a manifest that is its record.

The manifest is written before any file moves, so that a move cut short can be finished.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ckptd.filesystem import durable
from ckptd.filesystem.paths import common_parent, relative
from ckptd.records import Record
from ckptd.store import codec
from ckptd.store.store import Store, names_ending


class Trash:
    def __init__(self, store: Store, scope: str) -> None:
        self._store = store
        self._directory = store.trash(scope)
        # Slimmed files are written here before they take their originals' places.
        self.stage = self._directory / f".slimmed{durable.TEMP_SUFFIX}"

    def path_of(self, record: Record, path: str) -> Path:
        """Where one of a save's files or anchors lies in the trash."""
        return self.folder(record) / relative(path, common_parent(record.save.anchors))

    def folder(self, record: Record) -> Path:
        return self._directory / record.id

    def _manifest(self, record: Record) -> Path:
        return self._directory / f"{record.id}.json"

    def manifest_ids(self) -> Iterator[str]:
        return (name.removesuffix(".json") for name in names_ending(self._directory, ".json"))

    def manifests(self, ids: Iterable[str]) -> Iterator[Record]:
        found = (codec.read(self._directory / f"{each}.json", Record) for each in sorted(ids))
        return filter(codec.is_confined, filter(None, found))

    def write_manifest(self, record: Record) -> None:
        self._store.write(self._manifest(record), codec.encoded(record))

    def anchors_of(self, record: Record) -> list[str]:
        return [a for a in record.save.anchors if os.path.lexists(self.path_of(record, a))]

    def has_twice(self, one: Record, other: Record) -> bool:
        """Whether two entries have the same files. Those of one size and mtime are not read."""
        folders = self.folder(one), self.folder(other)
        names = {str(p.relative_to(f)) for f in folders for p in f.rglob("*") if not p.is_dir()}
        return len(filecmp.cmpfiles(*folders, names)[0]) == len(names)

    def prepare(self, record: Record) -> None:
        """All the writes that a move needs beforehand."""
        self._store.made(self._directory)
        # The manifest's sync of the trash makes this folder last too.
        durable.make_shared_directory(self.folder(record), durable.with_search(self._store.mode))
        self.write_manifest(record)
        self.make_folders(record)

    def make_folders(self, record: Record) -> None:
        for folder in {self.path_of(record, a).parent for a in record.save.anchors}:
            self._store.made(folder)

    def move_in(self, record: Record, anchors: Iterable[str]) -> None:
        for anchor in anchors:
            durable.move(self._store.root / anchor, self.path_of(record, anchor))

    def take_from(self, other: "Trash", old: Record, new: Record) -> None:
        """Move an entry's files here from another scope's trash, if they are still there."""
        self._store.made(self._directory)
        if other.folder(old).exists():
            shutil.move(other.folder(old), self.folder(new))
            durable.sync_directory(self._directory)

    def closed_directory(self, record: Record) -> Path | None:
        """One that a restore must write to, and this user may not."""
        for anchor in self.anchors_of(record):
            home = next(filter(Path.is_dir, (self._store.root / anchor).parents))
            for path in (home, self.path_of(record, anchor)):
                if path.is_dir() and not os.access(path, os.W_OK):
                    return path
        return None

    def move_out(self, record: Record) -> list[str]:
        """Move back what the trash holds. Returns the anchors whose names are taken."""
        taken = []
        for anchor in self.anchors_of(record):
            home = self._store.root / anchor
            durable.make_directory(home.parent, within=self._store.root, shared=True)
            try:
                durable.move(self.path_of(record, anchor), home)
            except FileExistsError:
                taken.append(anchor)
        return taken

    def forget(self, record: Record) -> None:
        """Remove the manifest and the empty directories of a save that has left the trash."""
        for directory, _, _ in os.walk(self.folder(record), topdown=False):
            os.rmdir(directory)
        self._manifest(record).unlink(missing_ok=True)


def obstacle(store_device: int, root: Path, anchor: str) -> str | None:
    """Why an anchor cannot be renamed into the trash, if that shows beforehand."""
    path = root / anchor
    with suppress(OSError):
        if path.parent.stat().st_dev != store_device or os.path.ismount(path):
            return "is on another file system than the trash"
        if not os.access(path.parent, os.W_OK) or (path.is_dir() and not os.access(path, os.W_OK)):
            return "is in a read-only directory"
    return None
