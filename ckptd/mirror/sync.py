"""One round of mirroring a scope: clear leftovers, upload what is most needed, prune."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ckptd.errors import Changed, CkptdError, MirrorError
from ckptd.mirror import notes, removal, threads
from ckptd.mirror.batches import Batches, Sent
from ckptd.mirror.contents import Contents, Reader, RemoteSave, Unfinished
from ckptd.mirror.decisions import SILENCE, Decision, decide, new_marks
from ckptd.mirror.history import directory_of
from ckptd.mirror.local import Local, Writer
from ckptd.mirror.manifest import README, README_KEY, placed_in, portable
from ckptd.mirror.mounts import refuse_another_disk
from ckptd.mirror.remote import Remote
from ckptd.records import Mirrored, Record


class Outcome(NamedTuple):
    """`marks` are those that have changed, by record id. `waiting` are still to be uploaded.

    `due` is when time alone makes another round worth while.
    """

    marks: dict[str, Mirrored | None]
    uploaded: list[Record]
    pruned: list[Record]
    waiting: list[Record]
    failure: CkptdError | None
    due: float | None


class Mirror:
    """One writer's work on a mirror, one call at a time. Any call may raise MirrorError."""

    def __init__(
        self,
        remote: Remote,
        writer: Writer,
        store: Path,
        on_chunk: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._remote, self._reader, self._store = remote, Reader(remote), store
        self.writer, self._clock = writer, clock
        self._batches = Batches(self._reader, writer.id, store, on_chunk)
        self._is_labelled = False

    def survey(self, scopes: Iterable[tuple[str, Local]]) -> list[str]:
        """From one listing, the scopes that need a round. What belongs to none is tidied here."""
        contents = self._contents(".")
        self._is_labelled = README_KEY in contents.objects
        by_home = contents.by_home()
        behind = []
        for scope, local in scopes:
            homes = [by_home.pop(home) for home in _homes(local) if home in by_home]
            saves = [save for each in homes for save in each.saves]
            decision = decide(saves, local, self.writer, self._clock())
            if (
                any(each.unfinished for each in homes)
                or any(save.pruned for save in saves)
                or any((decision.uploads, decision.doomed))
                or notes.changes(decision.twins, local, self.writer.id)
                or new_marks(self._remote.url, local, decision)
            ):
                behind.append(scope)
        # A mirror that refuses deletions still takes uploads.
        with suppress(MirrorError):
            for home, others in by_home.items():
                self._purge(Local(Path(), home), others, Decision({}, [], set(), [], []))
            removal.clear_strays(self._remote, contents, self._clock())
        return behind

    def round(self, local: Local) -> Outcome:
        """Each step returns whether it changed the mirror, which is then listed again.

        A step that fails stops no other: a mirror may refuse deletions, or be full.
        """
        uploaded, failures = sent = Sent([], [])
        pruned: list[Record] = []
        upload, prune = partial(self._upload, sent), partial(self._prune, pruned)
        contents, decision = self._look(local)
        for step in (self._purge, upload, self._tell, prune, self._purge):
            try:
                has_changed = step(local, contents, decision)
            except MirrorError as error:
                failures.append(error)
                has_changed = True
            if has_changed:
                contents, decision = self._look(local)
        waiting = {record.id for record in decision.uploads}
        for record in (record for record in uploaded if record.id in waiting):
            lack = f"took {record.path}, but does not list it"
            failures.append(MirrorError(f"the mirror {self._remote.url} {lack}"))
        expiries = (moment for moment, _ in _expiries(local, contents))
        return Outcome(
            new_marks(self._remote.url, local, decision),
            uploaded,
            pruned,
            decision.uploads,
            min(failures, key=lambda error: isinstance(error, Changed), default=None),
            min((moment for moment in expiries if moment > self._clock()), default=None),
        )

    def _contents(self, directory: str) -> Contents:
        refuse_another_disk(self._remote.url, self._store)
        return self._reader.contents(directory)

    def _look(self, local: Local) -> tuple[Contents, Decision]:
        contents = self._contents(local.directory).only(_homes(local))
        return contents, decide(contents.saves, local, self.writer, self._clock())

    def _upload(self, sent: Sent, local: Local, contents: Contents, decision: Decision) -> bool:
        # Saves may have gone up before, under the URL of their own run.
        if not self._is_labelled and (decision.uploads or contents.saves):
            self._remote.write(README_KEY, README.encode(), 0o666)
            self._is_labelled = True
        if decision.uploads:
            self._batches.send(local, contents, decision, sent)
        return bool(decision.uploads)

    def _tell(self, local: Local, _: Contents, decision: Decision) -> bool:
        """Bring notes, pins and the trash into line with the local records."""
        changes = notes.changes(decision.twins, local, self.writer.id)
        written = [(key, data) for key, data in changes.items() if data is not None]
        threads.each(lambda pair: self._remote.write(*pair, local.mode), written)
        marks = [mark.key for save in decision.revived for mark in save.pruned]
        self._remote.delete([key for key, data in changes.items() if data is None] + marks)
        return bool(changes or decision.revived)

    def _prune(self, pruned: list[Record], local: Local, _: Contents, decision: Decision) -> bool:
        term = local.policy.settings.trash_for
        removal.trash(self._remote, decision.doomed, self._clock(), term, local.mode)
        pruned += (save.record for save in decision.doomed)
        return bool(pruned)

    def _purge(self, local: Local, contents: Contents, decision: Decision) -> bool:
        """Delete what has expired, and uploads that will not go on."""
        now, spared = self._clock(), {save.id for save in decision.revived}
        due = (save for moment, save in _expiries(local, contents) if moment <= now)
        if expired := [save for save in due if save.id not in spared]:
            removal.withdraw(self._remote, expired, contents, local.mode)
            homes = {home for home, _ in contents.manifests()}
            contents = self._contents(local.directory).only(homes)
        coming = [portable(r).save.files for r in decision.uploads] if contents.unfinished else []

        def is_over(each: Unfinished) -> bool:
            is_coming = placed_in(each.home, each.claim.notes).record.save.files in coming
            is_abandoned = each.claim.writer == self.writer.id or now - each.touched > SILENCE
            return bool(each.pruned) or (is_abandoned and not is_coming)

        removal.clear(self._remote, over := list(filter(is_over, contents.unfinished)), contents)
        return bool(over)


def _expiries(local: Local, contents: Contents) -> Iterator[tuple[float, RemoteSave]]:
    """The trash of a series that is not here keeps the term that it was pruned under."""
    here = {record.series_key for record in local.records if record.is_good}
    for save in (save for save in contents.saves if save.is_in_trash):
        is_here, term = save.record.series_key in here, local.policy.settings.trash_for
        yield max(mark.at + (term if is_here else mark.term) for mark in save.pruned), save


def _homes(local: Local) -> set[str]:
    """Where the saves' manifests lie, and where they would if a save was once taken for a run."""
    return {home for r in local.records for home in (directory_of(r), r.save.run, *r.save.anchors)}
