import pytest

from tests.system.observing import Inbox
from tests.system.saving import Run


@pytest.fixture
def root(tmp_path):
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def run(root):
    return Run(root / "a")


@pytest.fixture
def log(tmp_path):
    yield (file := tmp_path / "log")
    if file.exists():
        text = file.read_text()
        print(text[-2000:])
        assert "Traceback" not in text


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path / "inbox")
