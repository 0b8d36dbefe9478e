"""The mirror's lane. It takes no run's lock: a pass hands it the records, and stores its marks."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

from ckptd.daemon.claim import Claim
from ckptd.daemon.conditions import MIRROR_BESIDE, MIRROR_FAILING, Conditions
from ckptd.engine import mirroring
from ckptd.engine.messages import log_saves
from ckptd.engine.run import Run
from ckptd.errors import Changed, CkptdError, Stopping
from ckptd.journal import say
from ckptd.mirror.local import Local, facts_of, writer_of
from ckptd.mirror.mounts import shares_disk
from ckptd.mirror.remote import FOLDER, Remote, open_remote
from ckptd.mirror.sync import Mirror
from ckptd.records import Mirrored, Problem

# Seconds before each further try. The last repeats.
RETRIES = (1.0, 5.0, 15.0, 60.0)
_SURVEY, _SURVEY_SECONDS = ("survey",), 3600.0

Schedule = Callable[[object, Callable[[], None], float], None]


class Uploads:
    """`schedule` takes a key, the work and a delay. `revisit` asks for a pass over a scope."""

    def __init__(
        self,
        url: str,
        claim: Claim,
        conditions: Conditions,
        schedule: Schedule,
        revisit: Callable[[str], None],
        *,
        live: bool,
    ) -> None:
        self._url, self._claim, self._conditions = url, claim, conditions
        self._schedule, self._revisit, self._live = schedule, revisit, live
        self._lock = threading.Lock()
        self._mirror: Mirror | None = None
        self._waiting: dict[str, Local] = {}
        self._marks: dict[str, dict[str, Mirrored | None]] = {}
        self._done: dict[str, str] = {}
        self._first_seen: dict[str, set[str]] = {}
        # By task: how often it has failed in a row, and the monotonic time of its next try.
        self._failures: dict[object, tuple[int, float]] = {}
        self._is_closed = self.has_failed = False

    def start(self) -> None:
        self._add(_SURVEY, self._survey)

    @contextmanager
    def around_pass(self, run: Run) -> Iterator[None]:
        with self._lock:
            marks = self._marks.get(run.scope, {})
        mirroring.put_marks(run, marks)
        yield
        records = run.all
        if not self._live:
            # `--once` has to end, though the trainer may save faster than the link carries.
            first = self._first_seen.setdefault(run.scope, set(run.records))
            records = [record for record in records if record.id in first]
        local = mirroring.snapshot(run, records)
        is_new = local.records and self._done.get(run.scope) != facts_of(local)
        with self._lock:
            if self._marks.get(run.scope) is marks:
                del self._marks[run.scope]
            # With marks waiting, another pass follows that knows more.
            if is_new and not run.is_unlisted and run.scope not in self._marks:
                self._waiting[run.scope] = local
                self._add(run.scope, partial(self._round, run.scope))

    def _add(self, key: object, work: Callable[[], None]) -> None:
        _, moment = self._failures.get(key, (0, 0.0))
        self._schedule(key, partial(self._guarded, key, work), max(0.0, moment - time.monotonic()))

    def _guarded(self, key: object, work: Callable[[], None]) -> None:
        count, _ = self._failures.get(key, (0, 0.0))
        # `--once` gives up on what has failed, and on everything if the mirror cannot be listed.
        if self.has_failed and not self._live and (count or _SURVEY in self._failures):
            return
        try:
            work()
        except Stopping:
            raise
        except CkptdError as error:
            delay = RETRIES[min(count, len(RETRIES) - 1)] if self._live else 0.0
            self._failures[key] = count + 1, time.monotonic() + delay
            # A save that the trainer has rewritten is followed by the next, which is no failure.
            if not isinstance(error, Changed) or count >= len(RETRIES):
                self._fail(error)
            self._add(key, work)

    def _fail(self, error: CkptdError) -> None:
        message = f"{error}. Saves wait for it, and it is tried again."
        if not self._live and not self.has_failed and self._conditions.has(MIRROR_FAILING):
            say(message)  # Each run that fails says why, though only the first alerts.
        self.has_failed = True
        self._conditions.set(Problem(MIRROR_FAILING, "mirror_failing", message))

    def _recover(self, key: object, *, is_proven: bool = True) -> None:
        self._failures.pop(key, None)
        if is_proven and not self._failures:
            self._conditions.clear(MIRROR_FAILING, f"the mirror {self._url} works again")

    @cached_property
    def _remote(self) -> Remote:
        return open_remote(self._url, self._claim.directory.name)

    def _as_writer(self) -> Mirror | None:
        tree = self._claim.tree()
        if not (store := tree.writable):
            return None
        if (writer := writer_of(store)) != (self._mirror and self._mirror.writer):
            self._mirror = Mirror(self._remote, writer, store.path, self._on_chunk, tree.clock)
        return self._mirror

    def _on_chunk(self) -> None:
        if self._is_closed:
            raise Stopping

    def _survey(self) -> None:
        """Find what an earlier process left undone, or what has changed at the other end."""
        behind = []
        if mirror := self._as_writer():
            tree = self._claim.tree()
            behind = tree.with_repair(lambda: mirror.survey(mirroring.stored_scopes(tree)))
        else:
            self._remote.list(FOLDER)
        if shares_disk(self._url, self._claim.directory):
            risk = "is on the same file system as the saves, and would be lost with them"
            self._conditions.set(Problem(MIRROR_BESIDE, "notice", f"the mirror {self._url} {risk}"))
        else:
            self._conditions.clear(MIRROR_BESIDE)
        for scope in behind:
            self._again(scope)
        self._recover(_SURVEY, is_proven=not behind and not self._waiting)
        if self._live:
            self._schedule("next survey", self.start, _SURVEY_SECONDS)

    def _again(self, scope: str) -> None:
        self._done.pop(scope, None)
        self._revisit(scope)

    def _round(self, scope: str) -> None:
        if not (local := self._waiting.get(scope)) or not (mirror := self._as_writer()):
            return
        outcome = mirror.round(local)
        log_saves("mirrored", outcome.uploaded)
        log_saves("pruned", outcome.pruned, " into the mirror's trash")
        needs_pass = bool(outcome.marks) or isinstance(outcome.failure, Changed)
        is_done = not outcome.waiting and not outcome.failure
        with self._lock:
            if outcome.marks:
                self._marks[scope] = self._marks.get(scope, {}) | outcome.marks
            if needs_pass or (self._waiting[scope] is local and is_done):
                del self._waiting[scope]
            self._done[scope] = facts_of(local) if is_done else ""
        if needs_pass:
            self._revisit(scope)
        if outcome.due and self._live:
            delay = outcome.due - self._claim.tree().clock()
            self._schedule(("due", scope), partial(self._again, scope), delay)
        if outcome.failure and not (outcome.uploaded and isinstance(outcome.failure, Changed)):
            raise outcome.failure
        self._recover(scope)
        if scope in self._waiting:
            self._add(scope, partial(self._round, scope))

    def close(self) -> None:
        self._is_closed = True
