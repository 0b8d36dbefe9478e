"""The directories that 35 real trainers leave."""

import json
import runpy
import subprocess
import sys
import time

import pytest

from tests.running import SHARED, needs_shared
from tests.trees import one_pass

pytestmark = needs_shared
CHECK = SHARED / "layouts" / "check.py"
LAYOUTS = json.loads(CHECK.with_name("layouts.json").read_text()) if CHECK.exists() else []


def test_the_real_command_gets_every_layout_right():
    done = subprocess.run([sys.executable, CHECK], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(LAYOUTS)} of {len(LAYOUTS)} layouts right" in done.stdout


@pytest.fixture(scope="module")
def write():
    spec = runpy.run_path(str(CHECK), run_name="layouts")
    sys.modules["layouts"] = type(sys)("layouts")
    sys.modules["layouts"].TrainerObject = spec["TrainerObject"]
    yield spec["write"]
    del sys.modules["layouts"]


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout["name"])
def test_files_arriving_one_at_a_time_never_cost_the_newest_save_or_half_of_one(
    layout, write, tmp_path
):
    root, moment = tmp_path / "weights", time.time() - 86400
    links = {n: s for n, s in layout["others"].items() if s.keys() & {"symlink", "hardlink"}}
    for name, spec in layout["others"].items():
        if name not in links and name not in layout["written_last"]:
            write(root, name, spec, moment)
    whole = []
    for save in layout["saves"]:
        moment += 600
        for count, (name, spec) in enumerate(save["files"].items(), 1):
            write(root, name, spec, moment + count)
            for link, target in links.items():
                if name in target.values():
                    write(root, link, target, moment)
            assert one_pass(root, keep_last=2)
            for each in whole:
                assert len({(root / name).exists() for name in each["files"]}) == 1, each[
                    "position"
                ]
            newest = [*list(save["files"])[:count], *(whole[-1]["files"] if whole else ())]
            assert all((root / name).exists() for name in newest)
        whole.append(save)

    for save in whole:
        if save["fate"] != "either":
            left = all((root / name).exists() for name in save["files"])
            assert left == (save["fate"] == "kept"), save["position"]
    assert all(
        (root / name).exists() for name in layout["others"] if name not in layout["written_last"]
    )
