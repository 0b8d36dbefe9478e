"""What is done for a root as a whole between passes: free space, the HParams tab and advice."""

import time
from collections.abc import Callable
from functools import partial

from ckptd.config.settings import Settings
from ckptd.daemon.conditions import Conditions
from ckptd.daemon.work_queue import WorkQueue
from ckptd.engine import space
from ckptd.engine.advice import NO_RULE, advice
from ckptd.engine.slimming import keep_newest_run_newest
from ckptd.engine.summaries import all_summaries
from ckptd.engine.tree import Tree
from ckptd.reporting.hparams import write_table
from ckptd.sweeps.rows import Row, rows_of

# One run's save can change every row of the table, so a large tree's is written less often.
_PAUSE_PER_TABLE = 200


class Upkeep:
    """`was_refused` says that a write has failed for lack of space since the last round."""

    def __init__(
        self, settings: Settings, conditions: Conditions, queue: WorkQueue, *, live: bool
    ) -> None:
        self._settings, self._conditions, self._queue = settings, conditions, queue
        self._live = live
        self._rows: list[Row] = []
        self._next_table = 0.0
        self.was_refused = False

    def do(self, tree: Tree, on_room: Callable[[], None]) -> None:
        refused, self.was_refused = self.was_refused, False
        if shortage := tree.with_repair(partial(space.shortage, tree)):
            self._conditions.set(shortage)
        elif self._conditions.clear(
            "disk", f"the disk of {tree.location.directory} has room again"
        ):
            on_room()
        tree.with_repair(partial(space.relieve, tree, refused=refused))
        is_idle = not self._queue.backlog("pass")
        if not shortage and (time.monotonic() >= self._next_table if self._live else is_idle):
            tree.with_repair(partial(self._write_table, tree))
        if is_idle:
            tree.with_repair(partial(keep_newest_run_newest, tree))
        if self._settings.changes_files:
            self._conditions.clear(NO_RULE)
            return
        is_due = is_idle and not self._conditions.has(NO_RULE)
        if is_due and (notice := tree.with_repair(partial(advice, tree))):
            self._conditions.set(notice)

    def _write_table(self, tree: Tree) -> None:
        started, top = time.thread_time(), tree.location.top
        rows = rows_of(all_summaries(tree), tree.clock(), top=top)
        cost = time.thread_time() - started
        if tree.store and rows != self._rows and (len(rows) > 1 or self._rows):
            write_table(tree.store.tensorboard, top, rows, tree.store.mode)
            self._rows = rows
        self._next_table = time.monotonic() + _PAUSE_PER_TABLE * cost
