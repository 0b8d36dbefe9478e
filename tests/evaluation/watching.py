"""What a user sees of a watched tree's evaluation."""

import shlex
import sys
from pathlib import Path

from tests.reporting.boards import scalars
from tests.running import ckptd_json

# A program that scores a copy at its weight, with no torch to import. `{before}` runs first.
PROGRAM = """
import json, os, struct, sys, time, zipfile
copy = zipfile.ZipFile(sys.argv[-1])
(weight,) = struct.unpack("<f", copy.read(next(n for n in copy.namelist() if "/data/" in n)))
with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
    print(f"{{weight:g}}", file=calls)
{before}
print(json.dumps({{"val_loss": weight}}))
"""


def program_options(directory, before=""):
    (directory / "score.py").write_text(PROGRAM.format(before=before))
    return ["--eval-command", shlex.join([sys.executable, "-S", str(directory / "score.py")])]


def calls(directory):
    file = directory / "calls"
    return [float(line) for line in file.read_text().split()] if file.exists() else []


def losses(root):
    return {row["step"]: row["metrics"].get("val_loss") for row in ckptd_json("list", root)}


def steps_on_disk(run):
    return sorted(int(path.stem.removeprefix("step_")) for path in run.glob("step_*.pt"))


def log_directory(root):
    return Path(ckptd_json("status", root)["tensorboard"])


def curve_directories(root):
    return sorted({file.parent for file in log_directory(root).rglob("*tfevents*")})


def curves(root, tag="loss/val_loss"):
    return [points for directory in curve_directories(root) if (points := scalars(directory, tag))]
