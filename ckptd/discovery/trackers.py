"""What a trainer says, outside a save's own data, about whether it finished writing it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ckptd.discovery import words as table
from ckptd.discovery.drafts import Draft
from ckptd.discovery.names import parse
from ckptd.discovery.scan import BURST, Listing
from ckptd.discovery.scopes import family
from ckptd.filesystem.paths import basename, join, parent
from ckptd.findings import Outline

# Unlike `resume.txt` or `last_uploaded`, which someone else writes.
_LAST = table.LAST - {"resume"}
_TRACKER_WORDS = _LAST | table.GENERIC | table.STEP | table.EPOCH | {"checkpointed"}


class Statements:
    """A scope's markers that say "unfinished", and its trackers, which name the last save."""

    def __init__(self, listing: Listing, outlines: Mapping[str, Outline]) -> None:
        self.markers: set[str] = set()
        self._unfinished: dict[str, str] = {}
        self._trackers: dict[str, list[tuple[str, set[str]]]] = defaultdict(list)
        for path, outline in outlines.items():
            if outline.kind == "tensors":
                continue
            if match := table.UNFINISHED.fullmatch(basename(path)):
                self.markers.add(path)
                self._unfinished[join(parent(path), match[1])] = basename(path)
            elif targets := [text for key, text in outline.pointers if "best" not in key.lower()]:
                self._note_tracker(path, targets)
        for directory, folder in listing.items():
            for name, target in folder.links.items():
                self._note_tracker(join(directory, name), [target])

    def _note_tracker(self, path: str, targets: list[str]) -> None:
        name = parse(basename(path))
        if name.has(_LAST) and _TRACKER_WORDS.issuperset(name.words) and not name.numbers:
            parts = {part for target in targets for part in target.replace("\\", "/").split("/")}
            numbers = {target.lstrip("0") or "0" for target in targets if target.isdecimal()}
            named = {part for part in parts if not part.isdecimal()} | set(targets) | numbers
            self._trackers[parent(path)].append((name.text, named))

    def markers_of(self, draft: Draft) -> Iterator[str]:
        for item in draft.items:
            if self.markers:
                names = item.path, item.path.removesuffix(item.name.suffix)
                yield from (self._unfinished[name] for name in names if name in self._unfinished)
                yield from (basename(file.path) for file in item.files if file.path in self.markers)
            yield from filter(table.UNFINISHED.fullmatch, item.others)

    def untracked(self, whole: Sequence[Draft]) -> Iterator[tuple[Draft, str]]:
        """The save that follows the one which a tracker names, as it is updated last.

        A tracker that is further behind is no longer written. A single file proves itself whole.
        """
        if len(whole) < 2 or not self._trackers:
            return
        directory = parent(whole[-1].items[0].path)
        trackers = (each for d in {directory, family(directory)} for each in self._trackers[d])
        for name, named in trackers:
            if tracked := [draft for draft in whole if named & _spellings(draft)]:
                last = max(tracked, key=lambda draft: draft.position)
                later = (draft for draft in whole if draft.position > last.position)
                newer = [draft for draft in later if draft.mtime > last.mtime - BURST]
                if len(newer) == 1 and not newer[0].is_one_file:
                    yield newer[0], f"{name} still names {last.items[0].name.text}"


def _spellings(draft: Draft) -> set[str]:
    names = {item.name.text for item in draft.items}
    return names | {f"{number:.0f}" for number in draft.position[-1:]}
