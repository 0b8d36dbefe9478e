import pytest

from tests.workers.jobs import ROOT


@pytest.fixture(autouse=True)
def importable_jobs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ROOT)
