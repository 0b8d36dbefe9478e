"""Making a tree's store, moving it aside, and adopting the stores below it."""

import logging
import os
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ckptd import durable
from ckptd.daemon.announcing import say
from ckptd.daemon.ingest import ingest
from ckptd.daemon.looking import Look, sources_of
from ckptd.daemon.moves import finish_moves
from ckptd.daemon.tree import Tree
from ckptd.daemon.visit import Visit, visiting
from ckptd.errors import AlreadyWatched, StoreError
from ckptd.findings import Outline
from ckptd.paths import join, parent, within
from ckptd.records import Policy, Record
from ckptd.store import codec
from ckptd.store.site import Site, inside, place_for, read_policies, root_of, store_of
from ckptd.store.store import Store
from ckptd.text import cause


def holds_checkpoints(tree: Tree) -> bool:
    """Whether the root itself does, as opposed to the runs below it."""
    look = Look(tree, ".")
    look.take(tree.site.scan("."))
    return any(parent(anchor) == "." for save in look.saves for anchor in save.anchors)


def with_store(tree: Tree) -> Tree:
    """The tree with a store, which takes over the headers that have been read so far."""
    root = tree.site.root
    crowded = holds_checkpoints(tree)
    path = store_of(root) or place_for(root, crowded)
    try:
        store = Store.create(path)
    except OSError as error:
        raise StoreError(f"the store cannot be made: {cause(error)}") from None
    if crowded and path == inside(root):
        reason = f"{root.parent} is read-only or another file system"
        say(f"the store has to go among the checkpoints, as {reason}", logging.WARNING)
    made = Tree(tree.site._replace(store=path), tree.reader, writes=True)
    made.nested = tree.nested
    pointers = tree.catalog.column("pointers")
    for scope in tree.catalog.freshness():
        outlines = list(tree.catalog.outlines(scope))
        store.admit(sources_of((p, codec.typed(body[2], Outline)) for p, body in outlines))
        made.catalog.commit(scope, {"pointers": pointers.get(scope)}, (), outlines)
    return made


def move_aside(tree: Tree) -> bool:
    """Take the store out of a root in which checkpoints have since appeared."""
    root = tree.site.root
    if tree.site.store != inside(root) or (place := place_for(root, True)) == inside(root):
        return False
    if not holds_checkpoints(tree):
        return False
    durable.move(inside(root), place)
    return True


def inner_stores(tree: Tree) -> list[Path]:
    """Those that the last survey met below the top. Raises StoreError for one that is refused."""
    found = []
    for path in sorted(tree.site.root / name for name in tree.nested.copy()):
        root = root_of(path)
        is_below = root != tree.site.root and root.is_relative_to(tree.site.directory)
        if is_below and path.exists() and store_of(root) == path:
            found.append(path)
    return found


def adopt_all(tree: Tree) -> list[Path]:
    """The outermost store wins. A tree that does not write only reads the inner ones."""
    adopted = inner_stores(tree)
    for path in adopted:
        inner = Store(path)
        if tree.writes and (daemon := inner.daemon()):
            raise AlreadyWatched(
                f"{inner.root} is watched by {daemon}; stop it, or name that directory"
            )
        _adopt(tree, inner)
    tree.nested.clear()
    return adopted


def _adopt(tree: Tree, store: Store) -> None:
    prefix = str(store.root.relative_to(tree.site.root))
    policies = read_policies(store.path)
    inner = Tree(Site(store.root, ".", store.path, policies), tree.reader, writes=tree.writes)
    if not any(within(prefix, top) for top in tree.site.policies):
        moved = {join(prefix, top): body for top, body in policies.items()}
        tree.site = tree.site._replace(policies=tree.site.policies | moved)
        if tree.writable:
            tree.writable.record_policies(codec.typed(moved, dict[str, Policy]))
    for scope in inner.mending(lambda: inner.catalog.freshness()):
        with visiting(inner, scope) as source:
            finish_moves(source)
            source.recall(inner.catalog.records(scope, archived=True), archived=True)
            with visiting(tree, tree.site.scope_of(join(prefix, scope))) as target:
                _take_over(source, target, prefix)
    if tree.writable:
        _take_curves(store, tree.writable.tensorboard / prefix, tree.writable)
        tree.writable.admit([prefix])
        shutil.rmtree(store.path)
        say(f"adopted the pins, scores, copies and trash of {store.path}")


def _take_over(source: Visit, target: Visit, prefix: str) -> None:
    """Copies are linked and the trash is renamed, so that this can be cut short and repeated."""
    if target.store and source.store and target.store.mode & ~source.store.mode:
        target.store.admit(join(prefix, path) for r in source.all for path in r.save.files)
    own = {record.save.anchors: record for record in target.all if record.place == "present"}
    for old in source.all:
        new = _rebased(old, prefix)
        if old.place == "present" and (same := own.get(new.save.anchors)):
            score = same.score or (old.score if old.digest == same.digest else None)
            target.update(replace(same, pinned=same.pinned or old.pinned, score=score))
            continue
        if old.copy and (copy := source.copy_of(old)):
            new = replace(new, copy=replace(old.copy, path=_linked(copy, target)))
        if old.trashed and target.store and source.trash and target.trash:
            target.trash.write_manifest(new)
            if source.trash.folder(old).exists():
                durable.move(source.trash.folder(old), target.trash.folder(new))
        target.update(replace(new, rebuilt=new.rebuilt or source.is_rebuilt))
    target.state.reading = source.state.reading
    ingest(target)
    target.publish()


def _linked(copy: Path, target: Visit) -> str:
    if not (store := target.store):
        return str(copy)
    path = store.made(store.copies(target.scope)) / copy.name
    with suppress(FileExistsError):
        os.link(copy, path)
    return str(path.relative_to(store.path))


def _rebased(record: Record, prefix: str) -> Record:
    def moved(paths: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(join(prefix, path) for path in paths)

    save = record.save
    save = replace(
        save,
        run=join(prefix, save.run),
        original=join(prefix, save.original),
        anchors=moved(save.anchors),
        essential=moved(save.essential),
        ties=moved(save.ties),
        files={join(prefix, path): stamp for path, stamp in save.files.items()},
    )
    return replace(record, save=save)


def _take_curves(inner: Store, destination: Path, outer: Store) -> None:
    for curve in inner.tensorboard.glob("*"):
        with suppress(FileExistsError):
            durable.move(curve, outer.made(destination) / curve.name)
