"""A recursive watch that stays out of hidden directories, for which watchdog has no option."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator

from watchdog.observers.api import BaseObserver
from watchdog.observers.inotify import InotifyFullEmitter, InotifyWatchGroup
from watchdog.observers.inotify_c import InotifyEvent

from ckptd.discovery.scan import STORE_SUFFIX

# A pruned save's directory needs its watch only while the save moves in.
_IN_TRASH = re.compile(os.fsencode(rf"{re.escape(STORE_SUFFIX)}/trash/[^/]+/"))
_MOST_IN_TRASH = 32


def observer_without(is_hidden: Callable[[str], bool]) -> BaseObserver:
    """It reports a new directory, but not what is already in it.

    A move from or to a place that is not watched is a move too, with one path empty.
    """
    in_trash: deque[bytes] = deque()

    def shown(top: bytes) -> Iterator[bytes]:
        if not is_hidden(os.fsdecode(top)):
            yield top
            for directory, names, _ in os.walk(top):
                paths = {name: os.path.join(directory, name) for name in names}
                names[:] = (
                    name
                    for name, path in paths.items()
                    if not is_hidden(os.fsdecode(path)) and not os.path.islink(path)
                )
                yield from map(paths.__getitem__, names)

    class Watches(InotifyWatchGroup):
        def _add_all_callbacks(self, path: bytes) -> None:
            for directory in shown(path):
                self._add_callback(directory)
                if _IN_TRASH.search(directory):
                    in_trash.append(directory)
                if len(in_trash) > _MOST_IN_TRASH:
                    oldest = self._find_node_by_path(in_trash.popleft())
                    if oldest and oldest.wd in self._nodes_by_wd:
                        self._remove_callbacks([oldest.wd])

        def _recursive_simulate(self, src_path: bytes) -> list[InotifyEvent]:
            return []

        def _move_watches(self, move_src_path: bytes, move_dst_path: bytes) -> bool:
            """Under its new name, other parts of it may be hidden. False has it watched anew."""
            if node := self._find_node_by_path(move_src_path):
                self._remove_node_and_watches(node, move_src_path)
            return False

    class Emitter(InotifyFullEmitter):
        def on_thread_start(self) -> None:
            path, mask = os.fsencode(self.watch.path), self.get_event_mask_from_filter()
            self._inotify = Watches(self._inotify_fd, path, mask, is_recursive=True)

    return BaseObserver(Emitter)
