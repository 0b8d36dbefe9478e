"""`list` and `verify` on a mirror, with no local files."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.config.values import mirror_url
from ckptd.conversion.meter import meter
from ckptd.discovery.roles import home_of
from ckptd.engine.answers import described
from ckptd.errors import Corrupt, UsageError
from ckptd.filesystem.paths import join, relative, within
from ckptd.findings import Verdict
from ckptd.mirror import candidates, history
from ckptd.mirror.contents import Contents, Reader, RemoteSave
from ckptd.mirror.decisions import reasons_for
from ckptd.mirror.download import download
from ckptd.mirror.remote import Remote, mirror_around, open_remote
from ckptd.records import Policy, Record, by_series
from ckptd.retention.reasons import Plan
from ckptd.store.location import locate
from ckptd.sweeps.members import by_run
from ckptd.sweeps.summaries import Summary, summaries_of


class OpenMirror(NamedTuple):
    remote: Remote
    contents: Contents


class Listed(NamedTuple):
    """A run's saves as records, with the rules that they were last uploaded under."""

    records: list[Record]
    policy: Policy
    reasons: Plan


def url_of(text: str) -> str:
    try:
        return mirror_url(text, Path.cwd())
    except ValueError as error:
        raise UsageError(f"the mirror's URL is wrong: {error}") from None


def mirror_at(place: str) -> OpenMirror | None:
    """None for a directory of this machine's own, which one with a store always is."""
    is_url, path = "://" in place, Path(place).absolute()
    if not is_url and not (path.is_dir() and mirror_around(path) and not locate(path).store):
        return None
    remote = open_remote(url_of(place))
    contents = Reader(remote).contents()
    return OpenMirror(remote, contents) if is_url or contents.saves or contents.unreadable else None


def listed_runs(mirror: OpenMirror) -> Iterator[Listed]:
    records = candidates.as_listed(mirror.remote.url, mirror.contents.saves)
    by_id = {save.id: save for save in mirror.contents.saves}
    runs = defaultdict(list)
    for record in records:
        runs[home_of(record.save.run)].append(record)
    for _, found in sorted(runs.items()):
        saves = [by_id[record.id] for record in found]
        policy = candidates.last_policy(saves)
        yield Listed(
            found, policy, reasons_for(found, policy, history.pointers_of(saves), time.time())
        )


def checkpoints_in(mirror: OpenMirror, *, everything: bool) -> list[dict[str, Any]]:
    """As `--json` shows them, series by series. Their paths are the URLs of their objects."""
    by_id = {save.id: save for save in mirror.contents.saves}
    return [
        described(record, policy, reasons) | _addresses(mirror.remote.url, by_id[record.id])
        for records, policy, reasons in listed_runs(mirror)
        for series in by_series(records).values()
        for record in series
        if everything or record.is_there
    ]


def summaries_in(mirror: OpenMirror) -> list[Summary]:
    in_time = sorted(mirror.contents.saves, key=lambda save: save.record.save.mtime)
    found = []
    for records, policy, _ in listed_runs(mirror):
        runs = {record.id: run for run, inside in by_run(records).items() for record in inside}
        setups = {runs[s.id]: s.notes.setup for s in in_time if s.id in runs and s.notes.setup}
        found += summaries_of(records, policy, setups, {})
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
    superseded = history.superseded_ids(contents.saves)
    saves = [save for save in contents.saves if not save.is_in_trash and save.id not in superseded]
    for save in sorted(saves, key=lambda save: (save.record.series_key, save.record.order)):
        addresses, record = _addresses(url, save), save.record
        try:
            with meter.get()(record.path) as progress:
                download(mirror.remote, save, list(save.manifest.files), progress=progress)
            verdict = Verdict(status="ok", digest=record.digest, norm=record.norm)
        except Corrupt as error:
            verdict = Verdict(status="corrupt", problem=str(error))
        yield addresses["original"], addresses["files"], verdict
