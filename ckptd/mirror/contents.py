"""What a mirror holds, told from one listing and the manifests. No checkpoint data is read."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ckptd.filesystem.paths import basename, join, parent, within
from ckptd.mirror import threads
from ckptd.mirror.manifest import (
    Manifest,
    Notes,
    is_confined,
    own_key,
    placed_in,
)
from ckptd.mirror.parsing import LARGEST, Damaged, read_manifest, read_notes
from ckptd.mirror.remote import FOLDER, Entry, Remote
from ckptd.records import Record

_OWN_FILE = re.compile(r"([0-9a-f]{16})\.(json|claim|notes|pinned|pruned-(\d{1,10})-(\d{1,10}))")
_AT_ONCE = 16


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

    def with_record(self, record: Record) -> "RemoteSave":
        return self._replace(notes=replace(self.notes, record=record))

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


class Reader:
    """Reads each of the mirror's own files once, for as long as it stays as it is."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self._known: dict[str, tuple[str, bytes]] = {}
        self._parsed: dict[str, tuple[bytes, Manifest]] = {}

    def remember(self, key: str, data: bytes) -> None:
        """Spare the request for a manifest that this process has just written."""
        self._known[key] = "", data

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
        texts = self._texts([*found["json"].values(), *found["notes"].values()], objects)
        for name, key in found["json"].items():
            try:
                if key in texts:
                    manifest = self._manifest(key, texts[key])
                    if manifest.id != name[1]:
                        raise Damaged("it is another save's")
                    notes = texts.get(found["notes"].get(name, ""))
                    save = _save(name[0], manifest, notes, name in found["pinned"], objects)
                    contents.saves.append(save._replace(pruned=pruned[name]))
            except Damaged as error:
                contents.unreadable[key] = error

        finished = {(save.home, save.manifest.claim) for save in contents.saves}
        others = {key: name for name, key in found["claim"].items() if name not in finished}
        for key, text in self._texts(list(others), objects).items():
            with suppress(Damaged):
                home, slot = others[key]
                claim = read_manifest(text, is_claim=True)
                # The objects of a manifest that cannot be read are left alone.
                if (
                    claim.claim == slot
                    and own_key(home, f"{claim.id}.json") not in contents.unreadable
                ):
                    touched = objects[key].modified
                    contents.unfinished.append(
                        Unfinished(home, claim, touched, pruned[home, claim.id])
                    )
        self._forget_others(prefix, objects)
        return contents

    def _texts(self, keys: list[str], objects: dict[str, Entry]) -> dict[str, bytes]:
        """Without those that another machine has removed since the listing."""

        def read(key: str) -> None:
            size, _, version = objects[key]
            self._known.pop(key, None)
            with suppress(FileNotFoundError):
                data = self.remote.read(key, 0, LARGEST) if 0 < size <= LARGEST else b""
                self._known[key] = version, bytes(data)

        for key in keys:
            version, data = self._known.get(key, (None, b""))
            if version == "" and len(data) == objects[key].size:
                self._known[key] = objects[key].version, data
        stale = [key for key in keys if self._known.get(key, "?")[0] != objects[key].version]
        threads.each(read, stale, _AT_ONCE)
        return {key: self._known[key][1] for key in keys if key in self._known}

    def _manifest(self, key: str, text: bytes) -> Manifest:
        if self._parsed.get(key, (None,))[0] is not text:
            self._parsed[key] = text, read_manifest(text)
        return self._parsed[key][1]

    def _forget_others(self, prefix: str, objects: dict[str, Entry]) -> None:
        for key in [key for key in self._known if key not in objects and within(key, prefix)]:
            del self._known[key]
            self._parsed.pop(key, None)


def _save(
    home: str, manifest: Manifest, later: bytes | None, pinned: bool, objects: dict[str, Entry]
) -> RemoteSave:
    notes = manifest.notes
    if later:
        with suppress(Damaged):
            notes = read_notes(later, manifest)
    notes = placed_in(home, notes)
    # A run that was copied has the same manifests in two homes.
    record = replace(notes.record, id=join(home, manifest.id), pinned=pinned)
    faults = (
        f"the mirror lacks {path}"
        for path, member in manifest.files.items()
        if (entry := objects.get(join(home, member.key))) is None or entry.size != member.size
    )
    return RemoteSave(home, manifest, replace(notes, record=record), next(faults, None))
