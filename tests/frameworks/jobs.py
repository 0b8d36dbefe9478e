"""Running one of this folder's training scripts."""

import subprocess
import sys
from pathlib import Path


def train(script, *arguments, status=0):
    argv = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
