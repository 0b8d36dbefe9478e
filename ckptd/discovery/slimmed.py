"""A save that ckptd has slimmed is judged as the trainer wrote it.

Otherwise it would look incomplete, and would let a new save without an optimizer look whole.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ckptd.discovery.cover import ALL_OF_AN_OPTIMIZER
from ckptd.discovery.scan import MTIME, SIZE, Listing, Stamp, stamps_in
from ckptd.filesystem.paths import basename, parent
from ckptd.findings import Outline
from ckptd.records import Record, Save, Slimmed


class AsWritten:
    """The listing, the outlines and the known saves, with the optimizer state back in place."""

    def __init__(
        self, listing: Listing, outlines: Mapping[str, Outline], records: Iterable[Record]
    ) -> None:
        self.listing, self.outlines, self.known = listing, outlines, []
        self._real_outlines = outlines
        self._slimmed: set[str] = set()
        found = []
        for record in records:
            save, slimmed = record.save, record.slimmed
            self.known.append(
                replace(save, files=save.files | slimmed.originals) if slimmed else save
            )
            if slimmed and record.place != "pruned":
                found.append((save, slimmed))
        self._stamps = stamps_in(listing) if found else {}
        if found := [pair for pair in found if self._is_as_slimmed(*pair)]:
            self._put_back([slimmed for _, slimmed in found])

    def _is_as_slimmed(self, save: Save, slimmed: Slimmed) -> bool:
        """By size and mtime, which a copy of the tree keeps too."""
        for path in {*(save.essential or save.files), *slimmed.originals} - slimmed.removed.keys():
            stamp, known = self._stamps.get(path), save.files.get(path)
            if not stamp or not known or (stamp[SIZE], stamp[MTIME]) != (known[SIZE], known[MTIME]):
                return False
        is_slim = all(
            not self.outlines[p].optimizer for p in slimmed.originals if p in self._stamps
        )
        return is_slim and all(parent(path) in self.listing for path in slimmed.removed)

    def _put_back(self, found: list[Slimmed]) -> None:
        self.listing = {p: f._replace(files=dict(f.files)) for p, f in self.listing.items()}
        self.outlines = outlines = dict(self.outlines)
        for slimmed in found:
            for path, stamp in slimmed.originals.items():
                self._slimmed.add(path)
                self.listing[parent(path)].files[basename(path)] = stamp
                outline = slimmed.removed.get(path) or outlines[path]
                digest = outline.digest and slimmed.digests.get(path)
                outlines[path] = replace(outline, optimizer=True, digest=digest)

    def as_it_is(self, save: Save) -> Save:
        """A save that was discovered in this view, with the files that it really has."""
        if self._slimmed.isdisjoint(save.files):
            return save
        files = {path: self._stamps[path] for path in save.files if path in self._stamps}
        digest = self._real_outlines[next(iter(files))].digest if len(files) == 1 else None
        return replace(with_only(save, files), digest=digest)


def with_only(save: Save, files: dict[str, Stamp]) -> Save:
    """The save once its optimizer state has gone, and these are its files."""
    gone = save.files.keys() - files.keys()
    return replace(
        save,
        files=files,
        anchors=tuple(anchor for anchor in save.anchors if anchor not in gone),
        essential=tuple(path for path in save.essential if path not in gone),
        resumable=False,
        holds={name: n for name, n in save.holds.items() if name not in ALL_OF_AN_OPTIMIZER},
    )
