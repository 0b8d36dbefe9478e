"""Bringing a save back: downloaded under a hidden name, checked, then renamed into place."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ckptd.discovery.repointing import in_text, repointed
from ckptd.discovery.scan import Stamp, stamp_of
from ckptd.errors import MirrorError
from ckptd.filesystem import durable
from ckptd.filesystem.paths import join, parent, relative, within
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.download import Progress, download
from ckptd.mirror.history import current_pointers
from ckptd.mirror.manifest import Member, PointerFile
from ckptd.mirror.remote import Remote

_PREFIX = ".fetch-"


@contextmanager
def one_at_a_time(directory: Path) -> Iterator[None]:
    """The lock's file goes again, as some trainers stumble over any stray entry."""
    path = directory / f"{_PREFIX}lock{durable.TEMP_SUFFIX}"
    durable.make_directory(directory, shared=True)
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as file:
            durable.take_after_folder(file.fileno(), path)
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                is_current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:
                is_current = False
            if is_current:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def inside(root: Path, path: str) -> Path:
    """Where a path of the mirror's belongs, unless a symlink on the way leads out of `root`."""
    if not Path(os.path.realpath(root / parent(path))).is_relative_to(os.path.realpath(root)):
        raise MirrorError(f"{root / path} is not fetched, since a symlink leads it out of {root}")
    return root / path


class Fetch:
    """The caller holds `one_at_a_time`. The hidden directory stays until `finish`, so that the
    next call goes on with a fetch that was cut short."""

    def __init__(self, save: RemoteSave, root: Path) -> None:
        self.save, self._root = save, root
        name = f"{_PREFIX}{save.manifest.id}{durable.TEMP_SUFFIX}"
        self._staging = inside(root, join(save.home, name))
        self._home = self._staging.parent
        self._lacking: list[str] = []
        self._hashes: dict[Stamp, str] = {}

    @property
    def was_cut_short(self) -> bool:
        return self._staging.exists()

    def anchors_in_use(self) -> list[str]:
        """The save's anchors whose names are taken by something else."""
        home, files = self.save.home, self.save.manifest.files
        anchors = [relative(anchor, home) for anchor in self.save.record.save.anchors]
        self._lacking = [
            anchor
            for anchor in anchors
            if not all(
                self._is_at(inside(self._root, join(home, path)), member)
                for path, member in files.items()
                if within(path, anchor)
            )
        ]
        return [join(home, a) for a in self._lacking if os.path.lexists(self._home / a)]

    def _is_at(self, path: Path, member: Member) -> bool:
        """Each file is hashed once."""
        try:
            found = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if not stat.S_ISREG(found.st_mode) or found.st_size != member.size:
            return False
        if (stamp := stamp_of(found)) not in self._hashes:
            with path.open("rb") as file:
                self._hashes[stamp] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._hashes[stamp] == member.sha256

    def download(self, remote: Remote, progress: Progress | None = None) -> list[str]:
        """Returns `anchors_in_use`. If the mirror fails, the files so far stay for the next try."""
        self.anchors_in_use()
        files = self.save.manifest.files
        lacking = [path for path in files if any(within(path, each) for each in self._lacking)]
        paths = [path for path in lacking if not self._is_at(self._staging / path, files[path])]
        durable.make_directory(self._staging, shared=True)
        try:
            for path in paths:
                self._begin(path)
            download(remote, self.save, paths, self._write, progress)
            self._seal(lacking)
        except MirrorError:
            raise
        except Exception:
            self.finish()
            raise
        return self.anchors_in_use()

    def _begin(self, path: str) -> None:
        durable.make_directory((file := inside(self._staging, path)).parent, shared=True)
        file.unlink(missing_ok=True)
        file.touch(self.save.manifest.files[path].mode & 0o666 | 0o600, exist_ok=False)

    def _write(self, path: str, start: int, data: bytes | memoryview) -> None:
        with open(self._staging / path, "r+b", buffering=0) as file:
            durable.write_all(file.fileno(), data, start)
            # This starts the write-back, so that the fsync finds little to do.
            os.posix_fadvise(file.fileno(), start, len(data), os.POSIX_FADV_DONTNEED)

    def _seal(self, paths: Sequence[str]) -> None:
        for path in paths:
            member = self.save.manifest.files[path]
            with open(self._staging / path, "rb") as file:
                os.utime(file.fileno(), ns=(member.mtime_ns, member.mtime_ns))
                os.fsync(file.fileno())
                self._hashes[stamp_of(os.fstat(file.fileno()))] = member.sha256
        for directory in {(self._staging / path).parent for path in paths}:
            durable.sync_directory(directory)

    def put_in_place(self) -> None:
        """The main file goes last, so that a save of several is not seen before it is whole."""
        for path, target in self.save.manifest.links.items():
            if any(within(path, anchor) for anchor in self._lacking):
                _link(inside(self._staging, path), self._staging / target)
        while self._lacking:
            anchor = self._lacking.pop()
            destination = inside(self._root, join(self.save.home, anchor))
            durable.make_directory(destination.parent, shared=True)
            durable.move(self._staging / anchor, destination)

    def finish(self) -> None:
        """Also removes what other fetches left here."""
        for path in self._home.glob(f"{_PREFIX}*{durable.TEMP_SUFFIX}"):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)


def _link(path: Path, target: Path) -> None:
    durable.make_directory(path.parent, shared=True)
    durable.write_link(path, os.path.relpath(target, os.path.realpath(path.parent)))


def pointers_for(
    save: RemoteSave, saves: Sequence[RemoteSave], *, resuming: bool
) -> list[PointerFile]:
    """The pointers that go with a fetched save. To resume, all but those to a best lead to it."""
    current = current_pointers(saves)
    found = [each for each in save.notes.pointers if each.pointer.best and each in current]
    if not resuming:
        return found
    for other in (s for s in saves if s.record.series_key == save.record.series_key):
        for each in (p for p in other.notes.pointers if p in current and not p.pointer.best):
            old = each.pointer.target
            if (new := repointed(old, other.record.save, save.record.save)) is not None:
                text = in_text(each.text, old, new)
                found.append(replace(each, pointer=replace(each.pointer, target=new), text=text))
    return found + [each for each in save.notes.pointers if not each.pointer.best]


def write_pointers(root: Path, files: Sequence[PointerFile], replaceable: Collection[str]) -> None:
    """Of what is there already, only the pointer files named in `replaceable` give way."""
    for file in {each.pointer.source: each for each in files if each.kind != "other"}.values():
        path = inside(root, file.pointer.source)
        if os.path.lexists(path) and file.pointer.source not in replaceable:
            continue
        if file.kind == "symlink":
            _link(path, Path(os.path.realpath(root)) / file.pointer.target)
        else:
            durable.make_directory(path.parent, shared=True)
            durable.write_bytes(path, file.text.encode(errors="surrogateescape"))
