"""What trainers point to: symlinks, hard links, pointer files and paths inside checkpoints."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from ckptd.discovery import words as table
from ckptd.discovery.items import File
from ckptd.discovery.names import parse
from ckptd.discovery.scan import INODE, MTIME, Listing, stamps_in
from ckptd.filesystem.paths import basename, join, parent, within
from ckptd.findings import IS_BEST, Outline
from ckptd.records import Pointer, Record, Save

_POINTING = table.MARKER | table.SAVE


def _says_best(*names: str) -> bool:
    return any("best" in name.lower() for name in names)


def file_pointers(
    listing: Listing,
    outlines: Mapping[str, Outline],
    members: set[str],
    links: Mapping[str, str],
) -> Iterator[Pointer]:
    """`members` are the files of saves, and `links` has the targets that lie within the root."""
    for directory, folder in listing.items():
        for link, text in folder.links.items():
            # One that leads elsewhere may have been made in a container, or before a move.
            path = join(directory, link)
            yield Pointer(path, links.get(path, text), _says_best(link), exact=path in links)

    stamps = stamps_in(listing)
    by_inode = defaultdict(list)
    for path, stamp in stamps.items():
        by_inode[stamp[INODE], stamp[1:]].append(path)
    for paths in (paths for paths in by_inode.values() if len(paths) > 1):
        for path in paths:
            if any(parse(name).has(table.MARKER) for name in path.split("/")[-2:]):
                best = _says_best(path)
                yield from (Pointer(path, twin, best, exact=True) for twin in paths if twin != path)

    # Each save that was the best so far says so, and only the last of them still is.
    in_time = sorted(stamps, key=lambda path: (stamps[path][MTIME], len(path), path))
    flagged = (p for p in in_time if p in members and (IS_BEST, "") in outlines[p].pointers)
    for path in {re.sub(r"[0-9.]+", "", path): path for path in flagged}.values():
        yield Pointer(IS_BEST, path, best=True, exact=True)

    # Likewise, only the last of the notes that are written for each epoch counts.
    notes = {_without_position(path): path for path in in_time if path not in members}
    for path in sorted(notes.values()):
        name, outline = parse(basename(path)), outlines[path]
        for key, target in outline.pointers:
            if not target.isdecimal() or name.has(_POINTING):
                yield Pointer(path, target, _says_best(key, name.text))
        if name.has(table.MARKER) and outline.kind == "text":
            counters = (count for count in (outline.step, outline.epoch) if count is not None)
            yield from (Pointer(path, str(count), _says_best(name.text)) for count in counters)


def _without_position(path: str) -> tuple[str, str]:
    name = parse(basename(path))
    masks = {i: "*" for i, number in enumerate(name.numbers) if number.kind in ("step", "epoch")}
    return parent(path), name.spelled({} if name.has(_POINTING) else masks)


def stated_in(files: Sequence[File], shift: int) -> Iterator[tuple[str, str]]:
    """The pointers in a save's files. The epoch in its name is `shift` above the one inside.

    A name often counts epochs from 1 and the content from 0. A best epoch may then mean either.
    """
    for key, target in (pair for file in files for pair in file.outline.pointers if all(pair)):
        yield key, target
        field, _, number = target.partition(" ")
        if shift and field == "epoch" and number.isdecimal():
            yield key, f"epoch {int(number) + shift}"


def pointers_inside(save: Save) -> Iterator[Pointer]:
    for key, target in save.pointers:
        yield Pointer(save.anchors[0], target, _says_best(key))


def pointed_to(
    pointers: Iterable[Pointer], records: Sequence[Record], *, from_afar: bool = False
) -> Iterator[tuple[Pointer, Record]]:
    """Pair pointers with the records that they may mean.

    A path may be relative to a directory that ckptd cannot know, so the longest matching tail
    wins. A pointer `from_afar` lies in another scope, where a bare name means a file there.
    """
    if not (pointers := list(pointers)):
        return
    by_name = defaultdict(list)
    for record in records:
        for anchor in {*record.save.anchors, record.save.original}:
            name = basename(anchor)
            for key in {name, name.removesuffix(parse(name).suffix)}:
                by_name[key].append((anchor, record))
        for number in record.save.position if not from_afar else ():
            by_name[f"#{number:.0f}"].append((record.path, record))
        for field in ("step", "epoch") if record.save.position and not from_afar else ():
            by_name[f"{field} {getattr(record.save, field)}"].append((record.path, record))

    for pointer in pointers:
        parts = posixpath.normpath(pointer.target.replace("\\", "/")).split("/")
        if pointer.exact:
            found = (pair for part in parts for pair in by_name.get(part, ()))
            yield from ((pointer, r) for anchor, r in found if within(pointer.target, anchor))
        elif pointer.target.isdecimal():
            yield from ((pointer, r) for _, r in by_name.get(f"#{int(pointer.target)}", ()))
        else:
            matches = [
                (_tail_length(parts[: end + 1], anchor), anchor, record)
                for end, part in enumerate(parts)
                for anchor, record in by_name.get(part, ())
            ]
            longest = max((length for length, _, _ in matches), default=0)
            beside = posixpath.normpath(join(parent(pointer.source), pointer.target))
            for length, anchor, record in matches:
                reaches = length == anchor.count("/") + 1 > 1 if from_afar else length == longest
                if reaches or within(beside, anchor):
                    yield pointer, record


def _tail_length(parts: list[str], anchor: str) -> int:
    """How many parts match from the end; the last is known to."""
    folders = zip(reversed(parts[:-1]), reversed(anchor.split("/")[:-1]), strict=False)
    return 1 + len(list(takewhile(lambda pair: pair[0] == pair[1], folders)))
