"""`ckptd verify`."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import click
import msgspec

from ckptd.cli import reading
from ckptd.cli.output import json_option, show, show_json
from ckptd.cli.progress import Bar, with_progress
from ckptd.commands.first_digests import FirstDigests
from ckptd.commands.recorded import as_recorded
from ckptd.conversion.jobs import check, outline
from ckptd.conversion.statuses import label, sentence
from ckptd.errors import Changed, NoCheckpoint
from ckptd.findings import Request, Verdict
from ckptd.text import counted

# A save's name, its files, and what was found.
Result = tuple[str, list[str], Verdict]
Results = Iterator[Result]

_ROTTEN = "its content has changed since it was first read, though its size and time have not"


@click.command("verify")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=reading.PATH)
@reading.ignore_option
@reading.model_key_option
@json_option
def verify_command(
    paths: tuple[str, ...], ignore: tuple[str, ...], model_key: str | None, as_json: bool
) -> None:
    """Read checkpoints in full, and say which are damaged or non-finite.

    A directory or a mirror's URL stands for every checkpoint under it. One that
    ckptd has read before must still have the same content. Nothing is written.
    The exit status is 1 unless all are good.

    \b
    Example:
      ckptd verify runs/vae
    """
    parts = [_in_mirror(path) or _on_disk(path, model_key, ignore) for path in paths]
    rows = []
    warned: Counter[str] = Counter()
    for name, files, verdict in chain.from_iterable(parts):
        rows.append({"files": files, **msgspec.to_builtins(verdict)})
        if not as_json:
            new = "; ".join(warning for warning in verdict.warnings if warning not in warned)
            warned.update(verdict.warnings)
            show(sentence(name, verdict.status, verdict.problem) + (new and f" ({new})"))
    bad = sum(row["status"] != "ok" for row in rows)
    if as_json:
        show_json(rows)
    elif len(rows) > 1:
        for warning, count in warned.items():
            if count > 1:
                show(f"note on {count} checkpoints: {warning}")
        show(f"{counted(len(rows), 'checkpoint')}, {bad or 'none'} bad")
    sys.exit(1 if bad else 0)


def _in_mirror(path: str) -> Results | None:
    if "://" not in path and not os.path.isdir(path):
        return None
    from ckptd.commands.mirror_listing import mirror_at, verdicts_in

    if mirror := mirror_at(path):
        if not mirror.contents.saves and not mirror.contents.unreadable:
            raise NoCheckpoint(f"there is no checkpoint under {path}")
        return verdicts_in(mirror)
    return None


def _on_disk(path: str, model_key: str | None, ignore: tuple[str, ...]) -> Results:
    saves, first_digests = _saves(path), FirstDigests()

    def result(index: int, request: Request, lack: str | None) -> Result:
        verdict = _verdict(request, f"{index}/{len(saves)} {label(request)}")
        if lack and verdict.status == "ok":
            verdict = Verdict(status="truncated", problem=lack)
        # Asked after the reading, since a trainer may have rewritten it just before.
        elif verdict.digest and first_digests.of(request) not in (None, verdict.digest):
            verdict = Verdict(status="corrupt", problem=_ROTTEN)
        return label(request), [*request.files.values()], verdict

    return (
        result(index, request.as_asked(model_key, ignore), lack)
        for index, (request, lack) in enumerate(saves, 1)
    )


def _saves(path: str) -> list[tuple[Request, str | None]]:
    """Each save, with what it lacks."""
    if not os.path.isdir(path):
        found_in = outline(path, alone=True)
        is_hollow = found_in.amount and found_in.amount.hollow and not found_in.replicas
        request = as_recorded(Request(files={os.path.basename(path): path}), path)
        return [(request, "its weights have no elements" if is_hollow else None)]
    from ckptd.commands.sources import saves_under

    found = list(saves_under(Path(path)))
    if not found:
        raise NoCheckpoint(f"there is no checkpoint under {path}")
    return found


def _verdict(request: Request, description: str) -> Verdict:
    verdicts = []

    def read(bar: Bar) -> None:
        verdicts.append(check(request, bar))
        if verdicts[-1].status == "changed":
            raise Changed

    with suppress(Changed):
        with_progress(description, read)
    return verdicts[-1]
