from tests.evaluation.material import save_step
from tests.reporting.boards import serving
from tests.running import CKPTD, ckptd, wait_for


def test_the_curves_are_served_on_loopback(tmp_path, monkeypatch):
    for step in (1, 2):
        save_step(tmp_path / "runs/a", step, 10 * step)
    (tmp_path / "runs/numpy.py").write_text("raise SystemExit('imported from the watched tree')")
    ckptd("watch", tmp_path / "runs", "--once")
    monkeypatch.chdir(tmp_path / "runs")
    with serving([CKPTD, "tensorboard", "--port", 0], tmp_path / "log") as server:
        assert server.url.startswith("http://127.0.0.1:")
        (run,) = wait_for(lambda: server.get("data/runs"))
        wait_for(lambda: server.scalars(run, "weights/norm") == [(1, 10), (2, 20)])


def test_a_tree_that_was_never_watched_has_no_curves(tmp_path):
    done = ckptd("tensorboard", tmp_path, status=1)
    assert "watch" in done.stderr
    assert not list(tmp_path.iterdir())
