import signal

from tests.running import ckptd, daemon, wait_for
from tests.system.saving import Run


def test_sighup_takes_a_good_config_and_keeps_it_over_a_bad_one(tmp_path, run, log):
    other, config = Run(tmp_path / "more" / "b"), tmp_path / "ckptd.toml"
    for step in (1, 2, 3, 4):
        run.save(step)
        other.save(step)
    config.write_text('[[root]]\npath = "runs"\nkeep-last = 3\n')
    with daemon(log, "--config", config) as process:
        run.wait_for_steps(2, 3, 4)

        config.write_text('keep-last = 2\n[[root]]\npath = "runs"\n[[root]]\npath = "more"\n')
        process.send_signal(signal.SIGHUP)
        run.wait_for_steps(3, 4)
        other.wait_for_steps(3, 4)

        config.write_text('keep-lats = 1\n[[root]]\npath = "runs"\n')
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: "did you mean keep-last?" in log.read_text())
        other.save(5)
        other.wait_for_steps(4, 5)

        config.write_text('keep-last = 1\non-event = "/no/such"\n[[root]]\npath = "runs"\n')
        process.send_signal(signal.SIGHUP)
        wait_for(lambda: "/no/such is not a program" in log.read_text())
        run.save(5)
        run.wait_for_steps(4, 5)

        config.write_text('keep-last = 1\n[[root]]\npath = "runs"\n')
        process.send_signal(signal.SIGHUP)
        run.wait_for_steps(5)
        ckptd("watch", tmp_path / "more", "--once")  # The dropped root is free for another daemon.
        assert other.steps() == [4, 5]


def test_a_bad_config_or_rule_is_refused_before_anything_is_touched(tmp_path, root, run):
    run.save(1)
    (config := tmp_path / "ckptd.toml").write_text("keep-size = 'lots'")
    (line,) = ckptd("watch", root, "--config", config, status=78).stderr.splitlines()
    assert f"{config}: keep-size" in line
    (line,) = ckptd("watch", root, "--keep-last", 0, status=2).stderr.splitlines()
    assert "--keep-last" in line
    assert list(root.iterdir()) == [run.directory]
