"""What a mirror holds, told from one listing and the manifests. No checkpoint data is read."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from ckptd.filesystem.paths import basename, join, parent, within
from ckptd.mirror import threads
from ckptd.mirror.manifest import Manifest, Notes, is_confined, own_key, placed_in
from ckptd.mirror.parsing import LARGEST, Damaged, read_manifest, read_notes
from ckptd.mirror.remote import FOLDER, Entry, Remote
from ckptd.records import Record

_OWN_FILE = re.compile(r"([0-9a-f]{16})\.(json|claim|notes|pruned-(\d{1,10})-(\d{1,10}))")


class Pruned(NamedTuple):
    key: str
    at: int
    term: int


class RemoteSave(NamedTuple):
    """A save in the mirror. The paths in `notes` start at the URL, and its record has its id.

    `fault` says which of its objects is not there in full.
    """

    home: str
    manifest: Manifest
    notes: Notes
    fault: str | None = None
    pruned: tuple[Pruned, ...] = ()

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def record(self) -> Record:
        return self.notes.record

    @property
    def anchor(self) -> str:
        """Its main file or directory."""
        return self.record.save.anchors[0]

    @property
    def is_in_trash(self) -> bool:
        """A pin from any machine outweighs another's pruning."""
        return bool(self.pruned) and not self.record.pinned

    @property
    def is_there(self) -> bool:
        return not self.fault and not self.is_in_trash

    def key(self, suffix: str) -> str:
        return own_key(self.home, f"{self.manifest.id}.{suffix}")


class Unfinished(NamedTuple):
    """A claim with no manifest: an upload under way or cut short, or a removal cut short."""

    home: str
    claim: Manifest
    touched: float
    pruned: tuple[Pruned, ...] = ()


class Contents(NamedTuple):
    """`unreadable` has the manifests that cannot be used, by key."""

    objects: dict[str, Entry]
    saves: list[RemoteSave]
    unfinished: list[Unfinished]
    unreadable: dict[str, Damaged]

    def only(self, homes: Container[str]) -> "Contents":
        return self._replace(
            saves=[save for save in self.saves if save.home in homes],
            unfinished=[each for each in self.unfinished if each.home in homes],
        )

    def by_home(self) -> dict[str, "Contents"]:
        found = {home: self._replace(saves=[], unfinished=[]) for home, _ in self.manifests()}
        for save in self.saves:
            found[save.home].saves.append(save)
        for each in self.unfinished:
            found[each.home].unfinished.append(each)
        return found

    def manifests(self) -> Iterator[tuple[str, Manifest]]:
        """Those of saves and those that are only claimed, each after its home."""
        yield from ((save.home, save.manifest) for save in self.saves)
        yield from ((each.home, each.claim) for each in self.unfinished)

    def named(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Each key that a manifest or a claim names, after the home and name of its claim."""
        for home, manifest in self.manifests():
            yield from (((home, manifest.claim), key) for key in manifest.keys(home))


@dataclass
class _Read:
    """One of the mirror's own files. `version` is None until a listing has shown it."""

    version: str | None
    data: bytes

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.data)


class Reader:
    """Reads each of the mirror's own files once, for as long as it stays as it is."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._known: dict[str, _Read] = {}

    def remember(self, key: str, data: bytes) -> None:
        """Spare the request for a manifest that this process has just written."""
        self._known[key] = _Read(None, data)

    def contents(self, prefix: str = ".") -> Contents:
        objects = self.remote.list(prefix)
        found: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        pruned: dict[tuple[str, str], tuple[Pruned, ...]] = defaultdict(tuple)
        for key in objects:
            home = parent(folder := parent(key))
            match = basename(folder) == FOLDER and _OWN_FILE.fullmatch(basename(key))
            if match and (home == "." or is_confined(home)):
                if match[3]:
                    pruned[home, match[1]] += (Pruned(key, int(match[3]), int(match[4])),)
                else:
                    found[match[2]][home, match[1]] = key

        contents = Contents(objects, [], [], {})
        files = self._read([*found["json"].values(), *found["notes"].values()], objects)
        for (home, name), key in (each for each in found["json"].items() if each[1] in files):
            try:
                if (manifest := files[key].manifest).id != name:
                    raise Damaged("it is another save's")
                notes = files.get(own_key(home, f"{name}.notes"))
                save = _save(home, manifest, notes, objects)
                contents.saves.append(save._replace(pruned=pruned[home, name]))
            except Damaged as error:
                contents.unreadable[key] = error

        finished = {(save.home, save.manifest.claim) for save in contents.saves}
        others = {key: name for name, key in found["claim"].items() if name not in finished}
        for key, file in self._read(list(others), objects).items():
            with suppress(Damaged):
                (home, name), claim = others[key], read_manifest(file.data, is_claim=True)
                # The objects of a manifest that cannot be read are left alone.
                is_unreadable = own_key(home, f"{claim.id}.json") in contents.unreadable
                if claim.claim == name and not is_unreadable:
                    touched, marks = objects[key].modified, pruned[home, claim.id]
                    contents.unfinished.append(Unfinished(home, claim, touched, marks))
        for key in [key for key in self._known if key not in objects and within(key, prefix)]:
            del self._known[key]
        return contents

    def _read(self, keys: list[str], objects: dict[str, Entry]) -> dict[str, _Read]:
        """Without those that another machine has removed since the listing."""

        def is_stale(key: str) -> bool:
            known = self._known.get(key)
            if known and known.version is None and len(known.data) == objects[key].size:
                known.version = objects[key].version
            return not known or known.version != objects[key].version

        def read(key: str) -> None:
            size, _, version = objects[key]
            self._known.pop(key, None)
            with suppress(FileNotFoundError):
                data = self.remote.read(key, 0, LARGEST) if 0 < size <= LARGEST else b""
                self._known[key] = _Read(version, bytes(data))

        threads.each(read, filter(is_stale, keys))
        return {key: self._known[key] for key in keys if key in self._known}


def _save(
    home: str, manifest: Manifest, later: _Read | None, objects: dict[str, Entry]
) -> RemoteSave:
    notes, pinned = manifest.notes, own_key(home, f"{manifest.id}.pinned") in objects
    with suppress(Damaged):
        notes = read_notes(later.data, manifest) if later else notes
    notes = placed_in(home, notes)
    # A run that was copied has the same manifests in two homes.
    record = replace(notes.record, id=join(home, manifest.id), pinned=pinned)
    faults = (
        f"the mirror lacks {path}"
        for path, member in manifest.files.items()
        if (entry := objects.get(join(home, member.key))) is None or entry.size != member.size
    )
    return RemoteSave(home, manifest, replace(notes, record=record), next(faults, None))
