"""File events, with a real observer."""

import re
import threading
from pathlib import Path

import pytest

from ckptd.daemon.events import Events
from tests.running import wait_for


@pytest.fixture
def watched(tmp_path):
    (root := tmp_path / "root").mkdir()
    hints = []
    events = Events(root, lambda *hint: hints.append(hint[:2]))
    events.ensure_running()
    yield root, events, hints
    events.stop()


def test_only_what_may_be_a_checkpoint_gives_a_hint(watched):
    root, _, hints = watched
    for name in ("sample.png", "train.log", "step_1.pt.tmp", ".hidden"):
        (root / name).write_bytes(b"x")
    (root / "run").mkdir()
    assert wait_for(lambda: hints) == [("run", True)]
    (root / "step_1.pt.tmp").rename(root / "step_1.pt")
    wait_for(lambda: (".", False) in hints)


def test_a_dead_observer_thread_is_replaced(watched, monkeypatch):
    root, events, hints = watched
    deaths = []
    with monkeypatch.context() as patch:
        patch.setattr(threading, "excepthook", lambda death: deaths.append(death.thread))
        patch.setattr(Events, "on_any_event", lambda *_: 1 / 0)
        (root / "step_1.pt").write_bytes(b"x")
        wait_for(lambda: deaths)[0].join()
    events.ensure_running()
    (root / "step_2.pt").write_bytes(b"x")
    wait_for(lambda: (".", False) in hints)


def test_a_root_that_was_replaced_is_watched_anew(watched):
    root, events, hints = watched
    root.rename(root.with_name("away"))
    root.mkdir()
    events.ensure_running()
    (root / "new").mkdir()
    wait_for(lambda: ("new", True) in hints)


def watched_inodes():
    notes = "".join(p.read_text() for p in Path("/proc/self/fdinfo").iterdir() if p.exists())
    return {int(inode, 16) for inode in re.findall(r"inotify wd:\w+ ino:(\w+)", notes)}


def test_a_file_that_is_moved_in_is_looked_at_without_delay(tmp_path):
    (root := tmp_path / "root").mkdir()
    hints = []
    events = Events(root, lambda *hint: hints.append(hint))
    events.ensure_running()
    try:
        (tmp_path / "step_1.pt").write_bytes(b"x")
        (tmp_path / "step_1.pt").rename(root / "step_1.pt")
        assert wait_for(lambda: hints) == [(".", False, 0.0)]
    finally:
        events.stop()


def test_a_long_trash_takes_few_watches(watched):
    root, _, hints = watched
    (root / "a").mkdir()
    for number in range(300):
        (root / f".ckptd/trash/a-1/{number}/checkpoint-{number}").mkdir(parents=True)
    (root / "a/step_1.pt").write_bytes(b"x")
    (root / "last").mkdir()
    wait_for(lambda: ("last", True) in hints)
    inodes = watched_inodes()
    assert (root / "a").stat().st_ino in inodes
    assert sum(path.stat().st_ino in inodes for path in root.rglob("*")) < 50


def test_nothing_that_is_excluded_is_watched(tmp_path):
    hints = []
    for name in ("data/old/deep", "a/.git/objects", "a/b", "moved/deep"):
        (tmp_path / name).mkdir(parents=True)
    events = Events(
        tmp_path, lambda *hint: hints.append(hint[0]), is_excluded=lambda path: "data" in path
    )
    events.ensure_running()
    try:
        (tmp_path / "a/data/new").mkdir(parents=True)
        (tmp_path / "moved").rename(tmp_path / "data2")
        (tmp_path / "data/old").rename(tmp_path / "out")
        wait_for(lambda: "out" in hints)
        inodes = watched_inodes()
        found = {
            str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.stat().st_ino in inodes
        }
        assert found == {"a", "a/b", "out", "out/deep"}
        (tmp_path / "a").rename(tmp_path / "c")
        wait_for(lambda: "c" in hints)
        hints.clear()
        (tmp_path / "c/b/step_1.pt").write_bytes(b"x")
        wait_for(lambda: "c/b" in hints)
    finally:
        events.stop()
