"""What is wrong with a root as a whole: told once, and kept in the store for `status`."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import cast, get_args

from ckptd.errors import CkptdError
from ckptd.journal import say
from ckptd.records import Problem
from ckptd.reporting.alerts import Alerts, Event, Kind
from ckptd.store.store import Store

MIRROR_FAILING, MIRROR_BESIDE = "mirror failing", "mirror beside"


class Conditions:
    def __init__(self, root: Path, alerts: Alerts) -> None:
        self._root, self._alerts = root, alerts
        self._lock = threading.Lock()
        self._current: dict[str, Problem] = {}
        self._place: tuple[Store, str] | None = None
        self._is_saved = True

    def tell(self, problem: Problem, root: Path) -> None:
        """As an alert if it is of such a kind, and otherwise in the log."""
        if problem.kind in get_args(Kind):
            path = str(root / problem.path) if problem.path else None
            kind = cast(Kind, problem.kind)
            self._alerts.send(Event(kind, str(root), problem.message, problem.run, path))
        else:
            say(problem.message, logging.INFO if problem.kind == "notice" else logging.WARNING)

    def keep_in(self, store: Store, top: str) -> None:
        """Take up what an earlier process has already told, and retry a failed write."""
        with self._lock:
            if self._place is None:
                self._is_saved = not self._current
                self._current = {p.key: p for p in store.conditions(top)} | self._current
            self._place = store, top
            self._save()

    @property
    def problems(self) -> list[Problem]:
        with self._lock:
            return [problem for problem in self._current.values() if problem.kind != "notice"]

    def has(self, key: str) -> bool:
        return key in self._current

    def set(self, problem: Problem) -> None:
        with self._lock:
            before = self._current.get(problem.key)
            if before is None or (before != problem and problem.kind == "problem"):
                self.tell(problem, self._root)
            if before is None or problem.kind != "disk_low":
                self._current[problem.key] = problem
                self._is_saved &= before == problem
                self._save()

    def clear(self, key: str, relief: str | None = None) -> bool:
        with self._lock:
            if self._current.pop(key, None) is None:
                return False
            if relief:
                say(relief)
            self._is_saved = False
            self._save()
            return True

    def _save(self) -> None:
        if self._place and not self._is_saved:
            store, top = self._place
            with suppress(OSError, CkptdError):  # The condition may be that nothing can be written.
                store.write_conditions(top, list(self._current.values()))
                self._is_saved = True
