"""`list` and `verify` on a mirror, with no local files."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.config.values import mirror_url
from ckptd.conversion.meter import meter
from ckptd.discovery.names import parse
from ckptd.discovery.roles import home_of
from ckptd.discovery.words import CHECKPOINT_SUFFIXES
from ckptd.engine.answers import described
from ckptd.errors import Corrupt, MirrorError, NoCheckpoint, UsageError
from ckptd.filesystem.paths import basename, join, parent, relative, within
from ckptd.findings import Verdict
from ckptd.mirror import candidates, history
from ckptd.mirror.contents import Contents, Reader, RemoteSave
from ckptd.mirror.decisions import reasons_for
from ckptd.mirror.download import download
from ckptd.mirror.mounts import mirror_around
from ckptd.mirror.remote import FOLDER, Remote, open_remote
from ckptd.records import Record, by_series
from ckptd.store.location import locate
from ckptd.sweeps.members import by_run
from ckptd.sweeps.summaries import Summary, summaries_of


class OpenMirror(NamedTuple):
    remote: Remote
    contents: Contents

    def unreadable(self) -> list[str]:
        return [
            f"{join(self.remote.url, key)} is no manifest that can be used: {error}"
            for key, error in self.contents.unreadable.items()
        ]

    def unlisted(self) -> list[str]:
        """Files that look like saves and that nothing names are no proof of an empty mirror."""
        named = {key for _, key in self.contents.named()}
        return [
            f"{join(self.remote.url, key)} has no manifest"
            for key in self.contents.objects
            if key not in named and parse(basename(key)).suffix in CHECKPOINT_SUFFIXES
        ]


def open_mirror(place: str, run_name: str | None = None) -> OpenMirror:
    try:
        url = mirror_url(place, Path.cwd())
    except ValueError as error:
        raise UsageError(f"the mirror's URL is wrong: {error}") from None
    remote = open_remote(url, run_name)
    return OpenMirror(remote, Reader(remote).contents())


def mirror_at(place: str) -> OpenMirror | None:
    """None for a directory of this machine's own, which one with a store always is."""
    is_url, path = "://" in place, Path(place).absolute()
    if not is_url and not (path.is_dir() and mirror_around(path) and not locate(path).store):
        return None
    if (mirror := open_mirror(place)).contents.saves:
        return mirror
    if around := saves_around(mirror.remote.url):
        return around
    if doubts := mirror.unreadable() or (mirror.unlisted() if is_url else []):
        raise NoCheckpoint(doubts[0])
    return mirror if is_url else None


def saves_around(url: str) -> OpenMirror | None:
    """The saves of which a URL names a file or directory. Their manifests lie above it."""

    def named(save: RemoteSave) -> bool:
        inner = relative(url, above)
        return save.home == "." and any(within(path, inner) for path in save.manifest.files)

    above = url
    while (above := parent(above)) != "." and not above.endswith(":/"):
        with suppress(MirrorError):  # The credentials may be for the URL alone.
            reader = Reader(open_remote(above))
            if any(map(named, reader.contents(FOLDER).saves)):
                saves = list(filter(named, reader.contents().saves))
                return OpenMirror(reader.remote, Contents({}, saves, [], {}))
    return None


def _runs(mirror: OpenMirror) -> Iterator[tuple[list[Record], list[RemoteSave]]]:
    by_id = {save.id: save for save in mirror.contents.saves}
    runs = defaultdict(list)
    for record in candidates.as_listed(mirror.remote.url, mirror.contents.saves):
        runs[home_of(record.save.run)].append(record)
    return ((records, [by_id[r.id] for r in records]) for _, records in sorted(runs.items()))


def checkpoints_in(mirror: OpenMirror, *, everything: bool) -> list[dict[str, Any]]:
    """As `--json` shows them, under the rules of their last upload, with URLs for paths."""
    rows = []
    for records, saves in _runs(mirror):
        policy = candidates.last_policy(saves)
        reasons = reasons_for(records, policy, history.pointers_of(saves), time.time())
        addresses = {save.id: _addresses(mirror.remote.url, save) for save in saves}
        rows += [
            described(record, policy, reasons) | addresses[record.id]
            for series in by_series(records).values()
            for record in series
            if everything or record.is_there
        ]
    return rows


def summaries_in(mirror: OpenMirror) -> list[Summary]:
    found = []
    for records, saves in _runs(mirror):
        runs = {record.id: run for run, inside in by_run(records).items() for record in inside}
        in_time = sorted(saves, key=lambda save: save.record.save.mtime)
        setups = {runs[s.id]: s.notes.setup for s in in_time if s.id in runs and s.notes.setup}
        found += summaries_of(records, candidates.last_policy(saves), setups, {})
    return found


def _addresses(url: str, save: RemoteSave) -> dict[str, Any]:
    files, original = save.manifest.files, relative(save.record.path, save.home)
    path = next((path for path in files if within(path, original)), next(iter(files)))
    folder = files[path].key.removesuffix(path).rstrip("/") or "."
    return {
        "files": [join(url, key) for key in save.manifest.keys(save.home)],
        "original": join(url, join(save.home, join(folder, original))),
    }


def verdicts_in(mirror: OpenMirror) -> Iterator[tuple[str, list[str], Verdict]]:
    """Each save's name, its objects, and whether they match their hashes."""
    url, contents = mirror.remote.url, mirror.contents
    for key, error in contents.unreadable.items():
        yield join(url, key), [join(url, key)], Verdict(status="corrupt", problem=str(error))
    saves = [save for save in history.standing(contents.saves) if not save.is_in_trash]
    for save in sorted(saves, key=lambda save: (save.record.series_key, save.record.order)):
        addresses, record = _addresses(url, save), save.record
        try:
            with meter.get()(record.path) as progress:
                download(mirror.remote, save, list(save.manifest.files), progress=progress)
            verdict = Verdict(status="ok", digest=record.digest, norm=record.norm)
        except Corrupt as error:
            verdict = Verdict(status="corrupt", problem=str(error))
        yield addresses["original"], addresses["files"], verdict
