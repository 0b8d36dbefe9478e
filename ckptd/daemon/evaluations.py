"""Evaluating what waits: the newest first, each once for each version of the evaluator."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ckptd.daemon.claim import Claim
from ckptd.daemon.conditions import Conditions
from ckptd.daemon.turns import Turns
from ckptd.engine import scores
from ckptd.errors import EvaluatorError, Stopping
from ckptd.evaluation.scorer import Scorer
from ckptd.journal import say
from ckptd.records import Problem, Record, Score

# Seconds before each further try. The last repeats, since the cause may be a GPU that is taken.
RETRIES = (1.0, 10.0, 60.0, 600.0, 3600.0)
_UNUSABLE, _FAILING = "evaluator unusable", "evaluator failing"

Schedule = Callable[[object, Callable[[], None], float, float], None]


class Evaluations:
    """`schedule` takes a key, the work, a delay and a priority. `revisit` asks for a pass.

    `most_urgent` gives the lowest priority among the scheduled tasks that could start now.
    """

    def __init__(
        self,
        scorer: Scorer,
        claim: Claim,
        conditions: Conditions,
        schedule: Schedule,
        most_urgent: Callable[[], float],
        revisit: Callable[[str | None], None],
        *,
        live: bool,
    ) -> None:
        self.scorer = scorer
        self._claim, self._conditions = claim, conditions
        self._schedule, self._revisit, self._live = schedule, revisit, live
        self._most_urgent = most_urgent
        self._turns = Turns(lambda: scorer.capacity)
        self._lock = threading.Lock()
        self._tried_version: str | None = None
        self._is_usable = False
        self._closed = False
        self._failures: Counter[object] = Counter()
        self._retry_at: dict[object, float] = {}
        claim.evaluator = scorer.version()

    @property
    def has_failed(self) -> bool:
        return bool(self._failures) or self._conditions.has(_UNUSABLE)

    @property
    def width(self) -> int:
        """One task more than there are workers stores the last score and makes the next copy."""
        return self.scorer.capacity + 1

    def follow_edits(self) -> None:
        """Try a new version out. Scopes then show as changed, and their survivors as unscored."""
        self._claim.evaluator = version = self.scorer.version()
        if version != self._tried_version:
            self._schedule("check", self._try_out, 0.0, float("-inf"))

    def _try_out(self) -> None:
        with self._lock:
            version = self.scorer.version()
            if version == self._tried_version and self._is_usable:
                return
            self._failures.clear()
            self._retry_at.clear()
            try:
                self.scorer.check()
            except EvaluatorError as error:
                if self._closed:
                    raise Stopping from None
                self._tried_version, self._is_usable = version, False
                message = f"the evaluator cannot run: {error}. Unscored checkpoints are kept."
                self._conditions.set(
                    Problem(_UNUSABLE, "evaluator_failing", message, details=error.details)
                )
                if self._live:
                    self._schedule("check", self._try_out, RETRIES[2], float("-inf"))
                return
            self._tried_version, self._is_usable = version, True
        if self._conditions.clear(_UNUSABLE, "the evaluator works again"):
            self._revisit(None)

    def queue(self, scope: str, waiting: list[Record], latest: set[str]) -> None:
        """Each series' newest goes first. The rest go oldest first, which appends to the curves."""
        numbered = {record.digest for record in waiting if record.save.position}
        distinct = [r for r in waiting if r.save.position or r.digest not in numbered]
        moments = {r.id: r.save.mtime + r.ordinal * 1e-6 for r in distinct}
        priorities = {each: -at if each in latest else at for each, at in moments.items()}
        for record in sorted(distinct, key=lambda record: priorities[record.id]):
            self._queue_one(scope, record, priorities[record.id])

    def _queue_one(self, scope: str, record: Record, priority: float) -> None:
        key = scope, *record.content
        if self._live or self._failures[key] < 2:
            delay = max(self._retry_at.get(key, 0.0) - time.monotonic(), 0.0)
            self._schedule(
                key, partial(self._score, scope, record.id, key, priority), delay, priority
            )

    def _score(self, scope: str, record_id: str, key: object, priority: float) -> None:
        with self._turns.in_line(key, priority):
            if not (prepared := self._prepare(scope, record_id, key)):
                return
            version, record, copy = prepared
            with self._turns.turn(key):
                # While this one waited, a newer save may have come, or the evaluator been edited.
                is_stale = self.scorer.version() != version or not copy.exists()
                if is_stale or self._most_urgent() < priority:
                    self._queue_one(scope, record, priority)
                    return
                result = self._evaluate(scope, version, record, copy)
        if result:
            tree, (score, images) = self._claim.tree(), result
            store = partial(scores.store_score, tree, scope, record, score)
            tree.with_repair(partial(store, images, self._claim.curves))
            self._note(record, score, key)
        self._revisit(scope)

    def _prepare(self, scope: str, record_id: str, key: object) -> tuple[str, Record, Path] | None:
        self._claim.evaluator = version = self.scorer.version()
        if version != self._tried_version:
            self._try_out()
            self._revisit(None)
        if not self._is_usable or self._retry_at.get(key, 0.0) > time.monotonic():
            return None
        if not self._live and self._failures[key] >= 2:
            return None
        tree = self._claim.tree()
        found = tree.with_repair(lambda: scores.ready_to_score(tree, scope, record_id))
        return found and (version, *found)

    def _evaluate(
        self, scope: str, version: str, record: Record, copy: Path
    ) -> tuple[Score, dict[str, bytes]] | None:
        """None if an evaluator or a save that was rewritten meanwhile may have given the result."""
        tree, reads_original = self._claim.last_tree, self.scorer.reads_original
        assert tree
        original = scores.original_to_score(tree, scope, record, rebuild=reads_original)
        try:
            evaluation = self.scorer.evaluate(copy, tree.location.root / record.save.run, original)
            result = (
                Score(version, evaluation.scores, passed=evaluation.has_passed),
                evaluation.images,
            )
        except EvaluatorError as error:
            if self._closed:
                raise Stopping from None
            result = Score(version, error=str(error), details=error.details), {}
        is_exposed = reads_original and original == tree.location.root / record.path
        is_overtaken = is_exposed and not scores.is_in_place(tree, record)
        return result if self.scorer.version() == version and not is_overtaken else None

    def _note(self, record: Record, score: Score, key: object) -> None:
        if score.error is None:
            losses = ", ".join(f"{name} {value:.6g}" for name, value in score.values.items())
            outcome = (
                "is not evaluated: the evaluator returned None" if score.passed else "evaluated"
            )
            say(f"{record.path} {outcome}{': ' if losses else ''}{losses}")
            self._failures.pop(key, None)
            self._retry_at.pop(key, None)
            self._conditions.clear(_FAILING)
            return
        if not self._failures[key] and not self._conditions.has(_FAILING):
            message = f"the evaluator is failing: {score.error}"
            self._conditions.set(
                Problem(_FAILING, "evaluator_failing", message, record.save.run, record.path)
            )
        delay = RETRIES[min(self._failures[key], len(RETRIES) - 1)] if self._live else 0.0
        self._failures[key] += 1
        self._retry_at[key] = time.monotonic() + delay

    def close(self) -> None:
        self._closed = True
        self.scorer.close()


def clear_evaluator_conditions(conditions: Conditions) -> None:
    conditions.clear(_UNUSABLE)
    conditions.clear(_FAILING)
