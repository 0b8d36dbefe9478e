"""The saves of several machines as one history, which the keep rules and queries can read. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from ckptd.discovery.scan import MTIME, SIZE
from ckptd.filesystem.paths import common_parent, join
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.manifest import PointerFile, portable
from ckptd.records import Pointer, Record, by_series

# A record with the writer whose attempts and ordinals it is counted in.
Written = tuple[str, Record]


def directory_of(record: Record) -> str:
    """The save's home, where its manifest goes."""
    return common_parent(record.save.anchors)


def _is_twin(save: RemoteSave, record: Record) -> bool:
    """Whether a local save is this one, be it after a copy, or after it lost its optimizer."""
    ours, theirs = record.save.files, save.record.save.files
    if not ours.keys() <= theirs.keys():
        return False
    if record.slimmed and record.slimmed.digest == save.record.digest:
        return True
    if record.digest == save.record.digest and len(ours) == len(theirs):
        return all(stamp[SIZE] == theirs[path][SIZE] for path, stamp in ours.items())
    same_times = all(stamp[MTIME] == theirs[path][MTIME] for path, stamp in ours.items())
    return same_times and record.save.size < save.record.save.size


def twins(saves: Sequence[RemoteSave], records: Iterable[Record]) -> dict[str, RemoteSave]:
    """The mirrored save of each local record that has one, by the record's id."""
    by_path = defaultdict(list)
    for save in saves:
        for path in save.record.save.anchors:
            by_path[path].append(save)
    superseded = superseded_ids(saves)
    found = {}
    for record in (record for record in records if record.status == "ok"):
        if alike := [save for save in by_path[record.save.anchors[0]] if _is_twin(save, record)]:
            found[record.id] = min(
                alike, key=lambda s: (bool(s.fault), s.id in superseded, bool(s.pruned), s.id)
            )
    return found


def superseded_ids(saves: Sequence[RemoteSave]) -> set[str]:
    """The manifests that a later one of the same save has replaced."""
    whole = (save for save in saves if not save.fault and not save.pruned)
    return {join(save.home, save.manifest.extends) for save in whole if save.manifest.extends}


def standing(saves: Sequence[RemoteSave]) -> list[RemoteSave]:
    superseded = superseded_ids(saves)
    return [save for save in saves if save.id not in superseded]


def misread_ids(saves: Sequence[RemoteSave], found: Mapping[str, RemoteSave]) -> set[str]:
    """The saves without a position whose files have all gone up again in a numbered save."""
    numbered = (twin for twin in found.values() if twin.record.save.position and twin.is_there)
    files = {pair for twin in numbered for pair in twin.record.save.files.items()}
    others = (save for save in saves if not save.record.save.position)
    return {save.id for save in others if files.issuperset(save.record.save.files.items())}


def under_local_names(saves: Sequence[RemoteSave], records: Sequence[Record]) -> list[RemoteSave]:
    """More files can change how a series' names are read, and it is still one series."""
    found = twins(saves, (record for record in records if record.place == "present"))
    renamed = {
        twin.record.series_key: record.save
        for record in records
        if (twin := found.get(record.id)) and twin.record.series_key != record.series_key
        if len(record.save.position) == len(twin.record.save.position)
    }

    def named(save: RemoteSave) -> RemoteSave:
        if not (now := renamed.get(save.record.series_key)):
            return save
        alike = replace(save.record.save, run=now.run, series=now.series, network=now.network)
        return save._replace(notes=replace(save.notes, record=replace(save.record, save=alike)))

    return list(map(named, saves))


def written(saves: Sequence[RemoteSave]) -> list[Written]:
    return [(save.manifest.writer, _judged(save)) for save in standing(saves)]


def written_here(writer: str, record: Record, *, counts: bool) -> Written:
    """A local record as the mirror would have it. Unless it `counts`, it is pruned there."""
    place = "present" if counts else "pruned"
    return writer, replace(portable(record), id=record.id, pinned=record.pinned, place=place)


def _judged(save: RemoteSave) -> Record:
    if save.is_in_trash:
        return replace(save.record, place="pruned")
    if save.fault:
        return replace(save.record, status="incomplete", problem=save.fault)
    return save.record


def history(entries: Sequence[Written]) -> list[Record]:
    """Records in which each writer's attempts are attempts of their own, the last to save last."""
    writers = {record.id: writer for writer, record in entries}
    records = [record for _, record in entries]
    anchors = {anchor for r in records if r.place == "present" for anchor in r.save.anchors}
    return [
        record
        for series in by_series(records).values()
        for record in _completed(list(_renumbered(series, writers)), anchors)
    ]


def _renumbered(series: list[Record], writers: dict[str, str]) -> Iterator[Record]:
    lines = defaultdict(list)
    for record in series:
        lines[writers[record.id]].append(record)
    in_time = sorted(
        lines.values(), key=lambda line: max((r.is_good, r.save.mtime, r.id) for r in line)
    )
    attempt = ordinals = 0
    top: tuple[float, ...] = ()
    for line in in_time:
        for index, (_, group) in enumerate(groupby(line, lambda record: record.attempt)):
            records = list(group)
            # A machine that resumed from the one before goes on with its attempt.
            attempt += not (top and not index and min(r.position for r in records) > top)
            top = max(record.position for record in records)
            for record in records:
                yield replace(
                    record,
                    attempt=attempt,
                    ordinal=ordinals + record.ordinal,
                    first_sight=record.first_sight or line is not in_time[-1],
                )
        ordinals += max(record.ordinal for record in line)


def _completed(series: list[Record], anchors: set[str]) -> Iterator[Record]:
    """Mark what only a whole series shows: a missing tied save, an overwritten version."""
    there = [record for record in series if record.place == "present"]
    tied = [record for record in there if record.save.ties and anchors >= set(record.save.ties)]
    chosen = [record for record in there if record.report and record.report.is_chosen]
    for record in series:
        lacking = set(record.save.ties) - anchors
        if record.place == "present" and lacking and tied and record.order > tied[-1].order:
            problem = f"the mirror lacks {min(lacking)}"
            record = replace(record, status="incomplete", problem=problem)
        elif record.place == "present" and not record.save.position and record is not there[-1]:
            record = replace(record, place="replaced")
        # A machine that is gone cannot take back its word that a save is the trainer's best.
        if record.report and record.report.is_chosen and chosen and record.id != chosen[-1].id:
            record = replace(record, report=replace(record.report, is_chosen=False))
        yield record


def current_pointers(saves: Iterable[RemoteSave]) -> list[PointerFile]:
    """Of each pointer file, the last version that the mirror has seen."""
    found = [each for save in saves for each in save.notes.pointers]
    newest: dict[str, int] = {}
    for each in found:
        newest[each.pointer.source] = max(each.mtime_ns, newest.get(each.pointer.source, 0))
    return [each for each in found if each.mtime_ns == newest[each.pointer.source]]


def pointers_of(saves: Iterable[RemoteSave]) -> list[Pointer]:
    return [each.pointer for each in current_pointers(saves)]
