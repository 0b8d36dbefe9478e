"""One round of mirroring a scope: clear leftovers, upload what is most needed, prune."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ckptd.errors import Changed, CkptdError, MirrorError
from ckptd.mirror import notes, removal, threads
from ckptd.mirror.batches import Batches
from ckptd.mirror.contents import Contents, Reader, RemoteSave, Unfinished
from ckptd.mirror.decisions import SILENCE, Decision, Writer, decide, new_marks
from ckptd.mirror.history import directory_of
from ckptd.mirror.local import Local
from ckptd.mirror.manifest import README, README_KEY, Notes, portable, seen_from
from ckptd.mirror.mounts import refuse_another_disk
from ckptd.mirror.remote import Remote
from ckptd.records import Mirrored, Record

_AT_ONCE = 16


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
            decision = self._decide(local, saves)
            if (
                any(each.unfinished for each in homes)
                or any(save.pruned for save in saves)
                or any((decision.uploads, decision.doomed, decision.revived))
                or notes.changes(
                    decision.twins, local.records, notes.own_notes(local), self.writer.id
                )
                or new_marks(self._remote.url, local.records, local.policy, decision)
            ):
                behind.append(scope)
        # A mirror that refuses deletions still takes uploads.
        with suppress(MirrorError):
            for home, others in by_home.items():
                self._purge(Local(Path(), home), others, [])
            removal.clear_strays(self._remote, contents, self._clock())
        return behind

    def round(self, local: Local) -> Outcome:
        """A step that fails stops no other: a mirror may refuse deletions, or be full."""
        failures: list[CkptdError] = []
        uploaded: list[Record] = []
        pruned: list[RemoteSave] = []
        own = notes.own_notes(local)

        def purge() -> bool:
            return self._purge(local, contents, decision.uploads, decision.revived)

        def upload() -> bool:
            # Saves may have gone up before, under the URL of their own run.
            if decision.uploads or contents.saves:
                self._label()
            if decision.uploads:
                sent = self._batches.send(local, contents, decision, own)
                uploaded.extend(sent.records)
                failures.extend(sent.failures)
            return bool(decision.uploads)

        def prune() -> bool:
            term = local.policy.settings.trash_for
            removal.trash(self._remote, decision.doomed, self._clock(), term, local.mode)
            pruned.extend(decision.doomed)
            return bool(pruned)

        def tell() -> bool:
            return self._tell(local, decision, own)

        contents, decision = self._look(local)
        for step in (purge, upload, tell, prune, lambda: bool(pruned) and purge()):
            try:
                has_changed = step()
            except MirrorError as error:
                failures.append(error)
                has_changed = True
            if has_changed:
                contents, decision = self._look(local)
        waiting = {record.id for record in decision.uploads}
        for record in (record for record in uploaded if record.id in waiting):
            lack = f"took {record.path}, but does not list it"
            failures.append(MirrorError(f"the mirror {self._remote.url} {lack}"))
        expiries = (moment for moment, _ in self._expiries(local, contents))
        return Outcome(
            new_marks(self._remote.url, local.records, local.policy, decision),
            uploaded,
            [save.record for save in pruned],
            decision.uploads,
            min(failures, key=lambda error: isinstance(error, Changed), default=None),
            min((moment for moment in expiries if moment > self._clock()), default=None),
        )

    def _label(self) -> None:
        if not self._is_labelled:
            self._remote.write(README_KEY, README.encode(), 0o666)
            self._is_labelled = True

    def _contents(self, directory: str) -> Contents:
        refuse_another_disk(self._remote.url, self._store)
        return self._reader.contents(directory)

    def _look(self, local: Local) -> tuple[Contents, Decision]:
        contents = self._contents(local.directory).only(_homes(local))
        return contents, self._decide(local, contents.saves)

    def _decide(self, local: Local, saves: list[RemoteSave]) -> Decision:
        return decide(
            saves, local.records, local.policy, local.pointers, self.writer, self._clock()
        )

    def _tell(self, local: Local, decision: Decision, own: dict[str, Notes]) -> bool:
        """Bring notes, pins and the trash into line with the local records. True if any changed."""
        changes = notes.changes(decision.twins, local.records, own, self.writer.id)
        written = [(key, data) for key, data in changes.items() if data is not None]
        threads.each(lambda pair: self._remote.write(*pair, local.mode), written, _AT_ONCE)
        self._remote.delete([key for key, data in changes.items() if data is None])
        removal.revive(self._remote, decision.revived)
        return bool(changes or decision.revived)

    def _expiries(self, local: Local, contents: Contents) -> list[tuple[float, RemoteSave]]:
        """The trash of a series that is not here keeps the term that it was pruned under."""
        here = {record.series_key for record in local.records if record.is_good}
        term = local.policy.settings.trash_for
        return [
            (removal.expiry(save, term if save.record.series_key in here else None), save)
            for save in contents.saves
            if save.is_in_trash
        ]

    def _purge(
        self,
        local: Local,
        contents: Contents,
        uploads: list[Record],
        revived: Iterable[RemoteSave] = (),
    ) -> bool:
        """Delete what has expired, and uploads that will not go on. True if there were any."""
        now, spared = self._clock(), {save.id for save in revived}
        homes = {home for home, _ in contents.manifests()}
        expiries = self._expiries(local, contents)
        if expired := [
            save for moment, save in expiries if moment <= now and save.id not in spared
        ]:
            removal.withdraw(self._remote, expired, contents, local.mode)
            contents = self._contents(local.directory).only(homes)
        coming = {
            (home, *seen_from(home, Notes(portable(record))).record.save.files.items())
            for record in (uploads if contents.unfinished else ())
            for home in [directory_of(record)]
        }

        def is_over(each: Unfinished) -> bool:
            if each.pruned:
                return True
            if (each.home, *each.claim.notes.record.save.files.items()) in coming:
                return False
            return each.claim.writer == self.writer.id or now - each.touched > SILENCE

        removal.clear(self._remote, over := list(filter(is_over, contents.unfinished)), contents)
        return bool(over)


def _homes(local: Local) -> set[str]:
    """With those that a save had if it went up before its run could be read correctly."""
    return {home for r in local.records for home in (directory_of(r), r.save.run, *r.save.anchors)}
