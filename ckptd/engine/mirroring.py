"""The operations that tie a run's records to the mirror."""

from collections.abc import Container, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from ckptd.engine import gate
from ckptd.engine.run import Run
from ckptd.engine.tree import Tree
from ckptd.engine.update import update
from ckptd.engine.verify import verify
from ckptd.errors import CkptdError
from ckptd.filesystem.paths import join, relative, within
from ckptd.mirror.local import Local, below, pointers_below
from ckptd.normalize.words import TOKENIZER_FILES
from ckptd.records import Mirrored, Pointer, Record
from ckptd.retention.mirroring import with_mirrors_rules
from ckptd.sweeps.members import by_run
from ckptd.sweeps.summaries import Setup, newest_of

# What a fetch displaces can be restored for this long, whatever the trash's term.
_DISPLACED_SECONDS = 86400.0


def local_of(
    tree: Tree, scope: str, records: Sequence[Record], pointers: Sequence[Pointer] = ()
) -> Local:
    """A scope as the mirror sees it, whose URL stands for the directory that was asked about."""
    top = tree.location.top
    return Local(
        tree.location.directory,
        relative(scope, top) if within(scope, top) else ".",
        below(top, records),
        pointers_below(top, pointers),
        with_mirrors_rules(tree.policy_for(scope)),
        tree.store.mode if tree.store else 0o600,
    )


def snapshot(run: Run, records: Sequence[Record]) -> Local:
    """With what only a pass knows: the pointers, and what the runs' files say of them."""
    setups = {
        newest_of(inside).id: Setup(setup.config, is_final=setup.is_final)
        for name, inside in by_run(record for record in records if record.is_good).items()
        if (setup := run.setups.get(name)) and setup.config is not None
    }
    records = [_with_tokenizer(run, record) for record in records]
    return local_of(run.tree, run.scope, records, run.headers.pointers)._replace(setups=setups)


def _with_tokenizer(run: Run, record: Record) -> Record:
    """A model that lies directly in a directory is of no use without the tokenizer beside it."""
    save, outlines = record.save, run.headers.outlines
    if record.place != "present" or not (folder := run.headers.listing.get(save.original)):
        return record
    beside = {
        path: stamp
        for name, stamp in sorted(folder.files.items())
        if any(fnmatchcase(name, pattern) for pattern in TOKENIZER_FILES)
        if (path := join(save.original, name)) not in save.files
        if save.original not in save.anchors and not (path in outlines and outlines[path].weights)
    }
    save = replace(save, anchors=(*save.anchors, *beside), files=save.files | beside)
    return replace(record, save=save)


def stored_scopes(tree: Tree) -> Iterator[tuple[str, Local]]:
    for scope in filter(tree.location.covers, tree.catalog.freshness()):
        yield scope, local_of(tree, scope, tree.stored_records(scope))


def put_marks(run: Run, marks: Mapping[str, Mirrored | None]) -> None:
    known = (key for key in marks if key in run.records)
    run.put(*(replace(run.records[key], mirrored=marks[key]) for key in known))


def make_way(run: Run, anchors: Sequence[str], compared: Container[str]) -> list[Record]:
    """Move the saves that have these names to the trash, for one that has been fetched.

    `compared` are the ids of the records that it was found to be better than.
    """
    paths = {join(run.tree.location.top, anchor) for anchor in anchors}
    found = [record for record in run.present if paths.intersection(record.save.anchors)]
    for record in (record for record in found if record.pinned or record.id not in compared):
        state = "is pinned" if record.pinned else "was written during the fetch"
        raise CkptdError(f"{run.root / record.path} {state}, so the mirror's does not replace it")
    movable = gate.movable(run, found)
    return gate.trash(run, movable, term=_DISPLACED_SECONDS, even_if_handed_out=True)


def checked_at(run: Run, anchor: str) -> Record | None:
    """The save that has this name now. The name starts at the directory that was asked about."""
    path = join(run.tree.location.top, anchor)
    for record in (record for record in run.present if path in record.save.anchors):
        verify(run, record)
        return run.records[record.id]
    return None


def take_in(run: Run, theirs: Record, url: str, *, pin: bool) -> Record | None:
    """The record of a save that has been fetched, checked, and with its score and its pin."""
    update(run)
    record = checked_at(run, theirs.save.anchors[0])
    if record and record.status == "ok":
        record = replace(
            record,
            pinned=record.pinned or theirs.pinned or pin,
            score=record.score or theirs.score,
            report=record.report if record.report and record.report.scores else theirs.report,
            mirrored=Mirrored(url, "there" if theirs.is_there else "pruned", theirs.pinned),
        )
        run.put(record)
    return record
