"""A look at one scope's headers: which saves are there, and what its files point to."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from ckptd.discovery import words as table
from ckptd.discovery.items import BROKEN
from ckptd.discovery.names import parse
from ckptd.discovery.pointers import file_pointers, pointers_inside
from ckptd.discovery.saves import discover
from ckptd.discovery.scan import SIZE, Listing, Stamp, are_unchanged, stamps_in
from ckptd.discovery.slimmed import AsWritten
from ckptd.discovery.unread import unread_saves
from ckptd.engine.tree import Tree
from ckptd.filesystem.paths import basename, join, parent, relative
from ckptd.findings import OUTLINE_VERSION, Outline
from ckptd.records import Pointer, Problem, Record, Save
from ckptd.store import codec

_BLANK = Outline(kind="text"), Outline(kind="text", is_log=True)


class _Known(NamedTuple):
    stamp: Stamp
    model_key: str | None
    outline: Outline
    version: int = 1


def sources_of(outlines: Iterable[tuple[str, Outline]]) -> Iterator[str]:
    """What the catalog gives away: a file's content, or only its name in its directory."""
    for path, outline in outlines:
        is_blank = outline in _BLANK or outline.kind in ("foreign", "unreadable")
        yield parent(path) if is_blank else path


class Headers:
    """Outlines are kept by stamp, so that a file is opened again only when it has changed."""

    def __init__(self, tree: Tree, scope: str) -> None:
        self._tree, self._scope = tree, scope
        self._changed: set[str] = set()
        self.listing: Listing = {}
        self.outlines: dict[str, Outline] = {}
        self.saves: list[Save] = []
        self.pointers: list[Pointer] = []
        self.problems: list[Problem] = []

    @cached_property
    def _known(self) -> dict[str, _Known]:
        stored = self._tree.catalog.outlines(self._scope)
        return {path: codec.typed(body, _Known) for path, body in stored}

    def take(self, listing: Listing, known: Sequence[Record] = ()) -> None:
        settings = self._tree.policy_for(self._scope).settings
        self.listing = listing
        self._read_outlines(settings.model_key)
        view = AsWritten(listing, self.outlines, known)
        found = discover(view.listing, view.outlines, settings.pattern, view.known)
        self.saves = list(map(view.as_it_is, found))
        self.problems = [
            Problem(
                f"unlisted {path}", "problem", f"{path} cannot be listed: {folder.error}", path=path
            )
            for path, folder in listing.items()
            if folder.error
        ]
        members = {path for save in self.saves for path in save.files}
        anchors = {anchor for save in self.saves for anchor in save.anchors}
        self.problems += unread_saves(listing, self.outlines, members | anchors)
        self.pointers = list(file_pointers(listing, self.outlines, members, dict(self._links())))

    def _read_outlines(self, model_key: str | None) -> None:
        stamps = stamps_in(self.listing)
        for path in self._known.keys() - stamps.keys():
            del self._known[path]
            self._changed.add(path)
        unread = [
            path
            for path, stamp in stamps.items()
            if (known := self._known.get(path)) is None
            or known.stamp[SIZE:] != stamp[SIZE:]  # Another host may show another inode.
            or (known.model_key, known.version) != (model_key, OUTLINE_VERSION)
            or known.outline.kind == "unreadable"
        ]
        unread += self._waiting_for_shards(unread)
        root = self._tree.location.root
        found = self._tree.reader.outlines([f"{root}/{path}" for path in unread], model_key)
        for path, outline in zip(unread, found, strict=True):
            if outline.kind == "tensors" and not are_unchanged(str(root), {path: stamps[path]}):
                # It was finished after the scan, whose stamp is that of half a file.
                outline = Outline(kind="truncated", problem="it changed while it was read")
            if outline.kind in BROKEN and (known := self._known.get(path)):
                # While it is being written again, it still points where it did.
                outline = replace(outline, pointers=known.outline.pointers)
            entry = _Known(stamps[path], model_key, outline, OUTLINE_VERSION)
            if self._known.get(path) != entry:
                self._known[path] = entry
                self._changed.add(path)
        self.outlines = {path: known.outline for path, known in self._known.items()}
        if store := self._tree.writable:
            store.admit(sources_of((path, self.outlines[path]) for path in unread))
            store.admit({parent(path) for path in stamps})

    def _waiting_for_shards(self, unread: list[str]) -> set[str]:
        """Distributed metadata is read with its shards, which a copy may bring only later."""
        shards = (path for path in unread if path.endswith(table.DISTRIBUTED_SHARD))
        if not (folders := set(map(parent, shards))):
            return set()
        broken = (path for path, known in self._known.items() if known.outline.kind in BROKEN)
        found = (path for path in broken if path.endswith(table.DISTRIBUTED_METADATA))
        return {path for path in found if parent(path) in folders}.difference(unread)

    def _links(self) -> Iterator[tuple[str, str]]:
        """Each symlink's target within the root. Nothing is read through a link."""
        root = str(self._tree.location.root)
        for directory, folder in self.listing.items():
            for path in (join(directory, name) for name in folder.links):
                target = os.path.realpath(f"{root}/{path}")
                if not os.path.exists(target):
                    continue
                if target.startswith(f"{root.rstrip('/')}/"):
                    yield path, relative(target, root.rstrip("/"))
                elif (
                    os.path.isdir(target)
                    or parse(basename(path)).suffix in table.CHECKPOINT_SUFFIXES
                ):
                    message = f"{path} is a link out of the tree, so it is not followed"
                    self.problems.append(Problem(f"link {path}", "notice", message, path=path))

    @property
    def exported(self) -> list[Pointer]:
        """The pointers that may reach into other scopes: files', and the newest saves'."""
        newest = {
            (s.run, s.series): s for s in sorted(self.saves, key=lambda s: s.mtime) if s.pointers
        }
        inside = [pointer for save in newest.values() for pointer in pointers_inside(save)]
        return [
            pointer for pointer in self.pointers + inside if "/" in pointer.target or pointer.exact
        ]

    def changes(self) -> list[tuple[str, Any]]:
        """The outlines to commit since the last call."""
        changed, self._changed = self._changed, set()
        return [(path, codec.plain(self._known.get(path))) for path in changed]


def record_pointers(tree: Tree, scopes: Sequence[str], *, always: bool = False) -> bool:
    """Record what changed scopes point to, ahead of any pruning in one of them.

    Returns whether there is anything for a store to hold.
    """
    if tree.store and len(scopes) < 2 and not always:
        return True
    have_saves = [tree.with_repair(partial(_note_pointers, tree, scope)) for scope in scopes]
    return any(have_saves)


def _note_pointers(tree: Tree, scope: str) -> bool:
    headers = Headers(tree, scope)
    headers.take(tree.location.scan(scope))
    columns = {"pointers": codec.plain(headers.exported) or None}
    tree.catalog.commit(scope, columns, (), headers.changes())
    return bool(headers.saves)
