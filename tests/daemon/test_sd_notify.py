import os
import socket

import pytest

from ckptd.daemon.sd_notify import notify, watchdog_interval


@pytest.fixture(params=["file", "abstract"])
def listener(request, tmp_path_factory, monkeypatch):
    name = str(tmp_path_factory.mktemp("sd") / "s")
    is_abstract = request.param == "abstract"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listening:
        listening.bind(f"\0{name}" if is_abstract else name)
        listening.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}" if is_abstract else name)
        yield listening


def test_a_newline_in_a_status_begins_no_assignment(listener):
    notify("READY=1", "STATUS=run\nSTOPPING=1 \udcff")
    assert listener.recv(4096).splitlines() == [b"READY=1", rb"STATUS=run\nSTOPPING=1 \udcff"]


def test_a_full_or_closed_socket_neither_blocks_nor_raises(listener):
    for number in range(2000):
        notify(f"STATUS={number}")
    assert listener.recv(4096) == b"STATUS=0"
    listener.close()
    notify("READY=1")


@pytest.mark.parametrize(
    ("microseconds", "pid", "interval"),
    [("4000000", "own", 2), ("4000000", "0", None), ("0", "own", None), ("", "own", None)],
)
def test_pings_come_at_half_the_limit_of_this_process(monkeypatch, microseconds, pid, interval):
    monkeypatch.setenv("WATCHDOG_USEC", microseconds)
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()) if pid == "own" else pid)
    assert watchdog_interval() == interval
