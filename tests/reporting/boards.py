"""Reading curves as users do: from a real TensorBoard server, or with its EventAccumulator."""

import json
import re
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.running import CKPTD, wait_for

TENSORBOARD = CKPTD.removesuffix("ckptd") + "tensorboard"


def accumulated(directory):
    return EventAccumulator(str(directory), {"scalars": 0, "images": 0, "tensors": 0}).Reload()


def scalars(directory, tag):
    events = accumulated(directory)
    shown = events.Scalars(tag) if tag in events.Tags()["scalars"] else []
    return [(event.step, event.value) for event in shown]


class Board:
    def __init__(self, url):
        self.url = url

    def get(self, route, **query):
        try:
            with build_opener(ProxyHandler({})).open(
                f"{self.url}{route}?{urlencode(query)}"
            ) as reply:
                return json.load(reply)
        except HTTPError:
            return []

    def scalars(self, run, tag):
        return [
            (step, value)
            for _, step, value in self.get("data/plugin/scalars/scalars", run=run, tag=tag)
        ]

    def steps(self, plugin, run, tag):
        route = f"data/plugin/{plugin}/{plugin}"
        return [item["step"] for item in self.get(route, run=run, tag=tag, sample=0)]


@contextmanager
def serving(command, log):
    with open(log, "wb") as output:
        server = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"http://[\w.]+:\d+/", log.read_text())

    try:
        yield Board(wait_for(address)[0])
    finally:
        server.terminate()
        server.wait(30)


def board(directory, load_fast, log):
    options = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", f"--load_fast={load_fast}"]
    return serving([TENSORBOARD, "--logdir", directory, *options], log)
