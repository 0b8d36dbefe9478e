"""Where stores nest, the outermost takes over what the others hold."""

import os
import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from ckptd import durable
from ckptd.daemon.announcing import say
from ckptd.daemon.ingest import ingest
from ckptd.daemon.moves import bring_back, finish_moves
from ckptd.daemon.tree import Tree
from ckptd.daemon.visit import Visit, visiting
from ckptd.errors import AlreadyWatched, CkptdError
from ckptd.paths import join, within
from ckptd.records import Policy, Record
from ckptd.store import codec
from ckptd.store.site import Site, beside, inside, is_store, read_policies, root_of
from ckptd.store.store import Store


def inner_stores(tree: Tree) -> list[Path]:
    """Those that have been met so far."""
    own = tree.site.store or inside(tree.site.root), beside(tree.site.root)
    return [path for path in sorted(tree.nested.copy()) if path not in own and path.exists()]


def refuse_if_watched(path: Path) -> None:
    if daemon := Store(path).daemon():
        raise AlreadyWatched(
            f"{root_of(path)} is watched by {daemon}; stop it, or name that directory"
        )


def adopt_all(tree: Tree) -> bool:
    """True if there were any. A tree that does not write only reads them.

    One that cannot be adopted holds up no other.
    """
    found, failures = inner_stores(tree), []
    for path in found:
        tree.nested.discard(path)
        try:
            with tree.writable.adopting() if tree.writable else nullcontext():
                if is_store(path):  # Another process may have been quicker.
                    tree.mending(partial(_adopt, tree, Store(path)))
        except (OSError, CkptdError) as error:
            failures.append(error)
    if failures:
        raise failures[0]
    return bool(found)


def _adopt(tree: Tree, store: Store) -> None:
    if tree.writable:
        refuse_if_watched(store.path)
        store.wait_for_visits()
    prefix = str(store.root.relative_to(tree.site.root))
    policies = read_policies(store.path)
    inner = Tree(Site(store.root, ".", store.path, policies), tree.reader, writes=tree.writes)
    if not any(within(prefix, top) for top in tree.site.policies):
        moved = {join(prefix, top): body for top, body in policies.items()}
        tree.site = tree.site._replace(policies=tree.site.policies | moved)
        if tree.writable:
            tree.writable.record_policies(codec.typed(moved, dict[str, Policy]))
    for scope in inner.mending(lambda: inner.catalog.freshness()):
        source = inner.mending(partial(_all_of, inner, scope))
        with visiting(tree, tree.site.scope_of(join(prefix, scope))) as target:
            _take_over(source, target, prefix)
    if tree.writable:
        _take_curves(store, tree.writable.tensorboard / prefix, tree.writable)
        tree.writable.admit([prefix])
        shutil.rmtree(store.path)
        say(f"adopted the pins, scores, copies and trash of {store.path}")


def _all_of(inner: Tree, scope: str) -> Visit:
    """It needs no lock, since a superseded store admits no other visit."""
    finish_moves(source := Visit(inner, scope))
    source.recall(inner.catalog.records(scope, archived=True), archived=True)
    return source


def _take_over(source: Visit, target: Visit, prefix: str) -> None:
    """Copies are linked and the trash is renamed, so that this can be cut short and repeated."""
    if target.store and source.store and target.store.mode & ~source.store.mode:
        target.store.admit(join(prefix, path) for r in source.all for path in r.save.files)
    if source.store and target.store and _device(source.store) != _device(target.store):
        for record in (record for record in source.all if record.trashed):
            bring_back(source, record, pinned=False)  # A trash serves only its own file system.
    _restore_pinned(source, target, prefix)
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
                _move(source.trash.folder(old), target.trash.folder(new))
        target.update(replace(new, rebuilt=new.rebuilt or source.is_rebuilt))
    target.state.reading = source.state.reading
    ingest(target, target.tree.site.scan(target.scope))
    target.publish()


def _restore_pinned(source: Visit, target: Visit, prefix: str) -> None:
    """A run that is moved or copied here may arrive, and be pruned, ahead of its store."""
    pinned = {_rebased(r, prefix).path for r in source.all if r.pinned and r.place == "present"}
    trashed = {r.path: r for r in sorted(target.all, key=lambda r: r.order) if r.trashed}
    for path in pinned & trashed.keys() if target.store else ():
        if not os.path.lexists(target.tree.site.root / path):
            bring_back(target, trashed[path])


def _device(store: Store) -> int:
    return store.path.stat().st_dev


def _move(source: Path, destination: Path) -> None:
    shutil.move(source, destination)
    durable.sync_directory(destination.parent)


def _linked(copy: Path, target: Visit) -> str:
    if not (store := target.store):
        return str(copy)
    path = store.made(store.copies(target.scope)) / copy.name
    try:
        os.link(copy, path)
    except FileExistsError:
        pass
    except OSError:  # Another file system, or one without hard links.
        mode = copy.stat().st_mode & store.mode
        with durable.replacing(path, mode) as descriptor:
            shutil.copyfile(copy, f"/proc/self/fd/{descriptor}")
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
        if not (destination / curve.name).exists():
            _move(curve, outer.made(destination) / curve.name)
