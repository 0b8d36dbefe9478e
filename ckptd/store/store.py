"""The store's directory: what lies where in it, and how it is made and mended."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

from msgspec import Struct

from ckptd.errors import StoreError
from ckptd.filesystem import durable
from ckptd.filesystem.paths import basename
from ckptd.records import Policy, Problem, Record
from ckptd.store import codec, handouts, locks, privacy, sharing
from ckptd.store.catalog import Catalog
from ckptd.store.handouts import QUESTIONS
from ckptd.store.location import (
    CATALOG_FILE,
    FORMAT,
    KEPT,
    LOCK_FILE,
    SETTINGS_FILE,
    read_policies,
    root_of,
)

_LONGEST_SLUG = 60
_ORIGINAL = ".original"


class Backup(Struct):
    """The records of a scope that the files alone could not give back."""

    scope: str
    records: list[Record]


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=+.-]+", "_", text)[-_LONGEST_SLUG:].strip("._") or "root"


def _folder_name(scope: str) -> str:
    return f"{slug(scope)}-{hashlib.blake2b(os.fsencode(scope), digest_size=4).hexdigest()}"


def names_ending(directory: Path, ending: str) -> Iterator[str]:
    """One at a time, since a trash may be long."""
    with suppress(OSError), os.scandir(directory) as entries:
        yield from (entry.name for entry in entries if entry.name.endswith(ending))


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = root_of(path)
        self.tensorboard = path / "tensorboard"
        self.catalog = Catalog(path / CATALOG_FILE)
        # Whether a private checkpoint may cost the group its access, which no query should do.
        self.may_shut_out = True

    @classmethod
    def create(cls, path: Path, runs: Iterable[str] = ()) -> "Store":
        sharing.make_store(path, root_of(path), runs)
        durable.sync_directory(path.parent)
        store = cls(path)
        store.tidy()
        store.repair()
        return store

    @property
    def mode(self) -> int:
        """The mode of new files, which follows the store's own."""
        return self.path.stat().st_mode & privacy.PUBLIC

    @property
    def is_writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    @property
    def is_own(self) -> bool:
        """Only then does a query write to it, as its owner could not change another's files."""
        return self.is_writable and self.path.stat().st_uid == os.geteuid()

    def admit(self, files: Iterable[str]) -> None:
        sharing.admit(self.path, self.root, list(files), may_shut_out=self.may_shut_out)

    def may_hold(self, path: str) -> bool:
        """Whether all who can read the store can read this file of the trainer's."""
        return not self.mode & ~privacy.audience(self.root, [path], self.path.stat().st_gid)

    def made(self, directory: Path) -> Path:
        durable.make_directory(
            directory, durable.with_search(self.mode), within=self.path, shared=True
        )
        return directory

    def write(self, path: Path, content: bytes) -> None:
        with suppress(FileNotFoundError):
            if path.read_bytes() == content:
                return
        self.made(path.parent)
        durable.write_bytes(path, content, self.mode, shared=True)

    def copies(self, scope: str) -> Path:
        return self.path / "copies" / _folder_name(scope)

    def kept(self, scope: str) -> Path:
        return self.path / KEPT / _folder_name(scope)

    def trash(self, scope: str) -> Path:
        return self.path / "trash" / _folder_name(scope)

    def copy_path(self, scope: str, record: Record) -> Path:
        stem = slug(basename(record.path).removesuffix(".pth").removesuffix(".pt"))
        return self.copies(scope) / f"{stem}-{record.id[:10]}.pth"

    def strays(self, scope: str, copies: set[Path]) -> Iterator[Path]:
        """A scope's other copies, their rebuilt originals, and what killed writers left."""
        for path in list(self.copies(scope).glob("*")):
            if (path.with_suffix(".pth") if path.suffix == _ORIGINAL else path) not in copies:
                yield path
        names = {copy.name for copy in copies}
        trash = self.trash(scope)
        yield from [trash / name for name in names_ending(trash, durable.TEMP_SUFFIX)]
        for path in list(self.kept(scope).glob("*")):
            is_question = path.suffix in QUESTIONS and path.stem not in names
            if is_question or path.suffix == durable.TEMP_SUFFIX:
                yield path

    @staticmethod
    def rebuilt_original(copy: Path, name: str) -> Path:
        return copy.with_suffix(_ORIGINAL) / name

    def locked(self, scope: str, *, wait: bool = True) -> AbstractContextManager[None]:
        own = (self.copies(scope), self.trash(scope), self.kept(scope))
        for path in (*own, *(each.parent for each in own), self.tensorboard):
            if path.is_symlink():
                raise StoreError(f"{path} is a symlink, so the store is refused; remove the link")
        folder = self.made(self.kept(scope))
        return locks.exclusively(folder / "lock", self.mode, wait=wait)

    def wait_for_runs(self) -> None:
        for lock in self.path.glob(f"{KEPT}/*/lock"):
            with locks.exclusively(lock, self.mode):
                pass

    def adopting(self) -> AbstractContextManager[None]:
        return locks.exclusively(self.path / "adoption.lock", self.mode)

    def claim(self, top: str) -> ExitStack:
        with self._locked_whole():
            return locks.claim_store(self.path, f"daemon-{_folder_name(top)}.lock", self.mode)

    def daemon(self, top: str | None = None) -> str | None:
        """Who watches `top`, or any part of the tree."""
        pattern = f"daemon-{_folder_name(top) if top else '*'}.lock"
        return next(filter(None, map(locks.holder_of, self.path.glob(pattern))), None)

    def _locked_whole(self) -> AbstractContextManager[None]:
        return locks.exclusively(self.path / LOCK_FILE, self.mode)

    def _backup(self, scope: str) -> Path:
        return self.kept(scope) / "records.json"

    def backup(self, scope: str) -> list[Record] | None:
        """None for a scope that the store has never known."""
        found = codec.read(self._backup(scope), Backup)
        if found is None:
            return [] if os.path.exists(self._backup(scope)) else None
        return list(filter(codec.is_confined, found.records))

    def write_backup(self, scope: str, records: list[Record]) -> None:
        self.write(self._backup(scope), codec.encoded(Backup(scope, records)))

    def blank_catalog(self) -> Catalog:
        """A catalog in memory that knows only which scopes have a backup."""
        catalog = Catalog(None)
        for backup in self.backups():
            catalog.commit(backup.scope, {})
        return catalog

    def backups(self) -> Iterator[Backup]:
        with suppress(PermissionError):
            paths = self.path.glob(f"{KEPT}/*/records.json")
            yield from filter(None, (codec.read(path, Backup) for path in paths))

    def tidy(self) -> None:
        with self._locked_whole():
            durable.sweep(self.path)
            sharing.share(self.path, self.root)
            self.write(self.path / ".gitignore", b"*\n")
            self.made(self.path / handouts.FOLDER)

    def repair(self, *, distrust: bool = False) -> bool:
        """Replace a catalog that is missing or damaged. True if it was."""
        with self._locked_whole():
            assert self.catalog.path
            if not distrust and self.catalog.is_sound():
                return False
            # A journal of the old file would be played back into the new one.
            self.catalog.path.with_name(f"{CATALOG_FILE}-journal").unlink(missing_ok=True)
            durable.write_bytes(
                self.catalog.path, self.blank_catalog().as_bytes(), self.mode, shared=True
            )
            return True

    def record_policies(self, new: dict[str, Policy], replacing: Iterable[str] = ()) -> None:
        with self._locked_whole():
            dropped = set(replacing)
            kept = {
                top: body for top, body in read_policies(self.path).items() if top not in dropped
            }
            content = {"format": FORMAT, "watched": kept | codec.plain(new)}
            self.write(self.path / SETTINGS_FILE, codec.encoded(content))

    def conditions(self, top: str) -> list[Problem]:
        """What is wrong with a watched directory as a whole."""
        return codec.read(self._conditions(top), list[Problem]) or []

    def write_conditions(self, top: str, problems: list[Problem]) -> None:
        with self._locked_whole():
            if problems:
                self.write(self._conditions(top), codec.encoded(problems))
            else:
                self._conditions(top).unlink(missing_ok=True)

    def _conditions(self, top: str) -> Path:
        return self.path / f"problems-{_folder_name(top)}.json"

    def try_writing(self, size: int) -> None:
        """Only a write shows whether a quota has room."""
        with self._locked_whole():
            durable.write_bytes(probe := self.path / "probe", os.urandom(size), self.mode)
            probe.unlink()

    def free_space(self) -> int:
        return shutil.disk_usage(self.path).free
