"""One watched root: finds the scopes that changed, and queues a pass and evaluations for each."""

import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from ckptd.config.settings import Settings
from ckptd.daemon.claim import Claim
from ckptd.daemon.conditions import MIRROR_BESIDE, MIRROR_FAILING, Conditions
from ckptd.daemon.evaluations import Evaluations, clear_evaluator_conditions
from ckptd.daemon.tasks import Tasks
from ckptd.daemon.upkeep import Upkeep
from ckptd.daemon.work_queue import WorkQueue
from ckptd.discovery.scan import is_excluded, is_visible
from ckptd.engine.headers import record_pointers
from ckptd.engine.passes import Outcome, run_pass
from ckptd.engine.readers import WORKERS, Reader, WorkerReader
from ckptd.engine.relocation.idleness import Idleness
from ckptd.engine.relocation.placement import relocate
from ckptd.engine.run import locked_run
from ckptd.engine.tree import Tree
from ckptd.errors import StoresNest
from ckptd.evaluation.scorer import Scorer
from ckptd.filesystem.paths import join
from ckptd.records import Problem
from ckptd.reporting.alerts import Alerts
from ckptd.workers.cluster import connect

_OUTAGE = "outage"
_UPKEEP_SECONDS = 0.2
_BACKLOG_SECONDS = 3.0
_PAUSE_PER_PASS = 10


class Watcher:
    """`live` is a daemon, as opposed to `--once`. Construction only checks the settings."""

    def __init__(
        self, directory: Path, settings: Settings, *, live: bool, reader: Reader | None = None
    ) -> None:
        self.directory, self.settings, self._live = directory, settings, live
        self._alerts = Alerts(settings)
        self._cluster = connect(settings)
        self._reader = reader or WorkerReader(self._cluster)
        self.conditions = Conditions(directory, self._alerts)
        self._claim = Claim(directory, settings, self._reader, live=live)
        self._evaluations: Evaluations | None = None
        self.queue = WorkQueue(
            {
                "scan": lambda: 1,
                "space": lambda: 1,
                "adopt": lambda: 1,
                "mirror": lambda: 1,
                "pass": lambda: WORKERS,
                "score": lambda: self._evaluations.width if self._evaluations else 0,
            }
        )
        self._tasks = Tasks(self.queue, self.conditions, self._after_refused_write, live=live)
        if settings.evaluates:
            scorer = Scorer(settings, self._cluster)
            self._evaluations = Evaluations(
                scorer,
                self._claim,
                self.conditions,
                partial(self._tasks.add, "score"),
                partial(self.queue.most_urgent, "score"),
                self._after_scoring,
                live=live,
            )
        self._uploads = None
        if settings.mirror:
            from ckptd.daemon.uploads import Uploads

            schedule = partial(self._tasks.add, "mirror")
            self._uploads = Uploads(
                settings.mirror, self._claim, self.conditions, schedule, self._queue_pass, live=live
            )
        self._idleness = Idleness()
        self._upkeep = Upkeep(settings, self.conditions, self.queue, live=live)
        self._pass_seconds = 0.0

    def start(self) -> None:
        """Take the tree. Raises AlreadyWatched or StoreError."""
        try:
            self._tree()
        except OSError as error:
            self._tasks.fail("scan", None, error)
        if not self._evaluations:
            clear_evaluator_conditions(self.conditions)
        if self._uploads:
            self._uploads.start()
        else:
            self.conditions.clear(MIRROR_FAILING)
            self.conditions.clear(MIRROR_BESIDE)

    @property
    def has_failed(self) -> bool:
        """Whether ckptd could not do its own work, as opposed to having met bad checkpoints."""
        lane_failed = any(lane and lane.has_failed for lane in (self._evaluations, self._uploads))
        return self._tasks.any_failed or lane_failed or self.conditions.has(_OUTAGE)

    def rescan(self, top: str | None = None, *, thorough: bool = False) -> None:
        """`thorough` also takes up what an earlier process left unfinished."""
        self._tasks.add("scan", ("scan", top, thorough), partial(self._scan, top, thorough))

    def changed(self, directory: str, deep: bool, delay: float = 0.0) -> None:
        """An event's hint; `directory` is relative to the watched one."""
        follow = partial(self._follow_hint, directory, deep)
        self._tasks.add("scan", ("hint", directory, deep), follow, delay)

    def was_pruned(self, path: str) -> bool:
        """True once for each of ckptd's own moves."""
        tree = self._claim.last_tree
        return tree is not None and tree.own_moves.pop(join(tree.location.top, path), False)

    def is_excluded(self, path: str) -> bool:
        tree = self._claim.last_tree
        root, top = (tree.location.root, tree.location.top) if tree else (self.directory, ".")
        return is_excluded(str(root), join(top, path), self.settings.exclude)

    def _follow_hint(self, directory: str, deep: bool) -> None:
        tree = self._claim.last_tree or self._tree()  # The scan or pass looks for the store anew.
        location = tree.location
        path = join(location.top, directory)
        if deep or not tree.store or self.conditions.has(_OUTAGE):
            self._scan(path if tree.store and not self.conditions.has(_OUTAGE) else None, False)
        elif is_visible(str(location.root), path, location.view_for(path)):
            self._dispatch([location.scope_of(path)])

    def _tree(self) -> Tree:
        tree = self._claim.tree()
        if tree.store:
            self.conditions.keep_in(tree.store, tree.location.top)
        return tree

    def _has_outage(self, tree: Tree) -> bool:
        """A root that vanishes or comes back empty is an outage, and nothing is forgotten."""
        if not tree.location.is_empty:
            if self.conditions.clear(_OUTAGE, f"{self.directory} is back"):
                self.rescan(thorough=True)
            return False
        usages = tree.usages().values()
        lost_store = self._claim.has_had_store and not tree.store
        may_yet_come = self._live and self.directory.parent.is_dir()
        if (
            any(usage.checkpoints for usage in usages)
            or lost_store
            or not (self.directory.is_dir() or may_yet_come)
        ):
            state = "is empty" if self.directory.is_dir() else "is missing"
            message = f"{self.directory} {state}. Nothing is pruned or forgotten; is it mounted?"
            self.conditions.set(Problem(_OUTAGE, "outage", message))
        return True

    def _scan(self, top: str | None, thorough: bool) -> None:
        if self._evaluations:
            self._evaluations.follow_edits()
        if self._has_outage(tree := self._tree()):
            return
        tree.own_moves.clear()
        now, changed, due = tree.clock(), [], []
        for scope, key, known in tree.survey(top):
            if known.settled != key:
                changed.append(scope)
            elif known.needs_pass(key, now, thorough):
                due.append(scope)
            elif known.due is not None and thorough:
                self._queue_pass(scope, delay=known.due - now)
        has_saves = record_pointers(tree, changed)
        if not tree.store:
            if not has_saves and not tree.unadopted():
                return
            self._claim.with_store()
            tree = self._tree()
        if tree.store:
            tree.store.admit([tree.location.top])
        self._plan_adoptions(tree)
        self._dispatch(changed + due)
        if top is None:
            self.queue_upkeep()

    def _plan_adoptions(self, tree: Tree) -> None:
        for path in tree.inner_stores():
            self._tasks.add("adopt", path, partial(self._adopt, path))

    def _adopt(self, path: Path) -> None:
        """Only the runs that belong to that store wait for this."""
        if self._live and (delay := self._idleness.seconds_left(path)):
            self._tasks.add("adopt", path, partial(self._adopt, path), delay=delay)
            return
        if (tree := self._tree()).location.store not in (None, path):
            relocate(tree, path, leave_copies=self._live)
        self._idleness.forget(path)
        self.rescan(thorough=True)

    def _dispatch(self, scopes: list[str]) -> None:
        if "." in scopes and self._tree().with_repair(self._claim.keep_store_clear):
            self.rescan(thorough=True)
            return
        for scope in scopes:
            self._queue_pass(scope)

    def _queue_pass(self, scope: str, delay: float = 0.0) -> None:
        if self._live or delay <= 0:
            self._tasks.add("pass", scope, partial(self._pass_over, scope), delay=delay)

    def _pass_over(self, scope: str) -> None:
        tree = self._tree()
        if self._has_outage(tree) or not (curves := self._claim.curves) or not tree.store:
            return

        def one_pass() -> Outcome:
            around = self._uploads.around_pass if self._uploads else nullcontext
            with locked_run(tree, scope) as run, around(run):
                return run_pass(run, curves)

        started = time.thread_time()
        try:
            outcome = tree.with_repair(one_pass)
        except StoresNest:
            if (tree := self._tree()).unadopted():
                self._plan_adoptions(tree)
            else:
                self.rescan(thorough=True)
            return
        self._pass_seconds = time.thread_time() - started
        for problem in outcome.news:
            self.conditions.tell(problem, tree.location.root)
        if self._evaluations:
            self._evaluations.queue(scope, outcome.waiting, outcome.latest)
        if outcome.due is not None:
            self._queue_pass(scope, outcome.due - tree.clock())
        self.queue_upkeep(_UPKEEP_SECONDS * self._live)
        if outcome.failures:
            raise outcome.failures[0]

    def queue_upkeep(self, delay: float = 0.0) -> None:
        def upkeep() -> None:
            tree = self._tree()
            if tree.store and not self.conditions.has(_OUTAGE):
                self._upkeep.do(tree, on_room=partial(self.rescan, thorough=True))

        self._tasks.add("space", "space", upkeep, delay=delay)

    def _after_refused_write(self) -> None:
        self._upkeep.was_refused = not self.conditions.has("disk")
        self.queue_upkeep()

    def _after_scoring(self, scope: str | None) -> None:
        """During a backlog, passes are spaced out so that they leave the cores to the evaluator."""
        if scope is None:
            self.rescan(thorough=True)
            return
        pause = max(_BACKLOG_SECONDS, _PAUSE_PER_PASS * self._pass_seconds)
        delay = pause if self.queue.backlog("score") > 1 else 0.0
        self._tasks.add("pass", scope, partial(self._pass_over, scope), delay=delay, owed=True)

    def stop(self, deadline: float) -> None:
        """`deadline` is monotonic. Work in progress is dropped, for the next daemon to do."""
        self._tasks.stop()
        self._reader.close()
        if self._evaluations:
            self._evaluations.close()
        if self._uploads:
            self._uploads.close()
        if self._cluster:
            self._cluster.shutdown(wait=False, cancel_futures=True)
        self.queue.wait_until_idle(max(0.0, deadline - time.monotonic()) / 2)
        self._alerts.close(max(0.0, deadline - time.monotonic()))
        self._claim.release()
