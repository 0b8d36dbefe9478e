"""Which of the waiting saves go up in one round, and sending them side by side."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ckptd.errors import Changed, CkptdError, MirrorError, Unreadable
from ckptd.mirror import keys, threads
from ckptd.mirror.contents import Contents, Reader
from ckptd.mirror.decisions import Decision
from ckptd.mirror.local import Local
from ckptd.mirror.manifest import shareable
from ckptd.mirror.notes import own_notes
from ckptd.mirror.sources import Sources
from ckptd.mirror.upload import Upload, draft_of
from ckptd.records import Record

# Small saves go up side by side, since each waits for three answers in turn. These are the most
# bytes, files and saves at a time.
_BYTES, _FILES, _SAVES = 32 << 20, 256, 16
# No upload begins later in a round than this, because a newer save may have come.
_SECONDS = 5.0


class Sent(NamedTuple):
    records: list[Record]
    failures: list[CkptdError]


class Batches:
    """`snapshots` is where a save is copied to first if it changed during its last upload.

    `on_chunk` is called again and again, and may raise to stop.
    """

    def __init__(
        self, reader: Reader, writer: str, snapshots: Path, on_chunk: Callable[[], None]
    ) -> None:
        self._reader, self._writer = reader, writer
        self._snapshots, self._on_chunk = snapshots, on_chunk
        self._rewritten: set[str] = set()
        self._failed: set[str] = set()
        self._passed_over: dict[str, set[str]] = {}

    def send(self, local: Local, contents: Contents, decision: Decision, sent: Sent) -> None:
        taken, policy, notes = keys.Taken(contents), shareable(local.policy), own_notes(local)
        deadline = time.monotonic() + _SECONDS
        tried: set[str] = set()

        def upload(record: Record) -> None:
            if tried and time.monotonic() > deadline:
                return
            tried.add(record.id)
            try:
                sources = Sources(local.root, record.save, local.policy.settings.exclude)
                draft = draft_of(notes[record.id], sources, self._writer, policy)
                snapshots = self._snapshots if record.path in self._rewritten else None
                with sources.kept_open(snapshots):
                    job = Upload(self._reader, sources, local.mode, self._on_chunk)
                    job.run(draft, contents, taken)
                sent.records.append(record)
            except (Changed, Unreadable, MirrorError) as error:
                self._failed.add(record.id)
                sent.failures.append(error)
                if isinstance(error, Changed):
                    self._rewritten.add(record.path)
                if isinstance(error, MirrorError):
                    raise

        owed = self._passed_over.get(local.directory, set())
        with suppress(MirrorError):
            for width, records in groupby(self._in_turn(decision.uploads, owed), _width):
                threads.each(upload, records, width)
        self._passed_over[local.directory] = set() if tried & owed else decision.lasting - tried

    def _in_turn(self, uploads: list[Record], owed: set[str]) -> list[Record]:
        """On a slow link there is always a newer save, so the best is `owed` every other turn.

        A save that failed goes to the back, so that it delays no other.
        """
        if (ids := {record.id for record in uploads}) <= self._failed:
            self._failed -= ids
        return sorted(uploads, key=lambda r: (r.id in self._failed, r.id not in owed))


def _width(record: Record) -> int:
    """How many saves like this one go up at a time."""
    fitting = min(_BYTES // max(record.save.size, 1), _FILES // len(record.save.files), _SAVES)
    return 1 << max(fitting.bit_length() - 1, 0)
