"""A real Dask cluster on loopback: a scheduler and worker processes."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.running import wait_for

LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def dask_cluster(directory, workers, port=0):
    """Yield the scheduler's address and the workers' processes, once all have joined."""
    directory.mkdir()
    contact, log = directory / "scheduler.json", directory / "log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))

        def start(role, *args):
            program = [sys.executable, "-m", f"distributed.cli.dask_{role}"]
            return stack.enter_context(
                running(*program, *LOOPBACK, *args, stderr=output, cwd=directory)
            )

        start("scheduler", f"--port={port}", f"--scheduler-file={contact}")
        wait_for(lambda: contact.exists() and contact.read_text().endswith("}"))
        address = json.loads(contact.read_text())["address"]
        options = ["--nthreads=1", "--no-nanny", f"--local-directory={directory}"]
        processes = [start("worker", address, *options) for _ in range(workers)]
        wait_for(lambda: log.read_text().count("Registered to") == workers)
        yield address, processes
