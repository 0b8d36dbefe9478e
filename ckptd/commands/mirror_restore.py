"""`restore` with `--mirror`: one save, or all the saves of a run."""

import os
from pathlib import Path

from ckptd.commands.access import as_one_save
from ckptd.commands.fetching import Taken, bring, change_home, tied
from ckptd.commands.mirror_listing import OpenMirror, open_mirror
from ckptd.errors import Corrupt, NoCheckpoint
from ckptd.filesystem.paths import join, within
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.fetch import one_at_a_time, write_pointers
from ckptd.mirror.history import current_pointers, standing


def restore(path: Path, url: str) -> list[str]:
    """Returns the parts of a save, or one path for each save of a run that came back.

    `url` may be that of the run or of any directory above it.
    """
    path, mirror = Path(os.path.realpath(path.parent)) / path.name, open_mirror(url)
    # One name may be there several times, and both slimmed and whole. The preferred come last.
    saves = sorted(
        standing(mirror.contents.saves),
        key=lambda save: (not save.fault, save.record.save.resumable, save.record.save.mtime),
    )
    for top in reversed(path.parents):
        inner = str(path.relative_to(top))
        if found := [s for s in saves if any(within(inner, a) for a in s.record.save.anchors)]:
            with one_at_a_time(top):
                _restore_save(mirror, found[-1], top)
            return [str(top / anchor) for anchor in found[-1].record.save.anchors]
        if found := [save for save in saves if within(save.record.save.run, inner)]:
            return _restore_run(mirror, found, top)
    if saves and _is_the_top(path, mirror):
        return _restore_run(mirror, saves, path)
    hint = f"`ckptd list --all {mirror.remote.url}` shows what is"
    raise NoCheckpoint(f"{path} is not in the mirror; {hint}")


def _is_the_top(path: Path, mirror: OpenMirror) -> bool:
    """Whether the URL stands for the path itself. A mistyped path must not get the whole mirror."""
    above = (top / save.anchor for top in path.parents for save in mirror.contents.saves)
    could_be = path.is_dir() and not as_one_save(path) and not any(map(os.path.exists, above))
    return could_be or path.name == os.path.basename(mirror.remote.url)


def _restore_run(mirror: OpenMirror, saves: list[RemoteSave], top: Path) -> list[str]:
    """As from the trash: the newest save of each name, unless a whole one has that name here."""
    named = sorted({s.anchor: s for s in saves}.values(), key=lambda s: s.record.save.mtime)
    back, damage = [], []
    with one_at_a_time(top):
        for save in [s for s in named if not (top / s.anchor).exists() or _slimmed(s, top)]:
            try:
                _restore_save(mirror, save, top)
                back.append(save)
            except Taken:
                continue
            except Corrupt as error:
                damage.append(str(error))
        current = current_pointers(saves)
        write_pointers(top, [p for save in back for p in save.notes.pointers if p in current], ())
    if damage:
        raise Corrupt(f"{'; '.join(damage)}; the rest of the run came back")
    return [str(top / save.anchor) for save in back]


def _restore_save(mirror: OpenMirror, save: RemoteSave, top: Path) -> None:
    together = (save, *tied(save, mirror.contents.saves))
    slimmed = {key for each in together for key in _slimmed(each, top)}
    try:
        bring(mirror, save, top, displaces=slimmed or None, pin=True)
    except Corrupt as error:
        raise Corrupt(f"{join(mirror.remote.url, save.record.path)} is damaged: {error}") from None


def _slimmed(save: RemoteSave, top: Path) -> set[str]:
    """The ids of the local records that are this save without its optimizer."""
    if not (top / save.anchor).exists():
        return set()
    records = change_home(top, save.home, lambda run: run.all)
    return {r.id for r in records if r.is_slim and r.digest_as_saved == save.record.digest}
