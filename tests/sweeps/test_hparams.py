"""The table of runs in TensorBoard's HParams tab, as its own plugin reads it."""

import shutil
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

from tests.sweeps.sweep import add_run, four_runs
from tests.trees import full, store_of


def table(root):
    logs = str(store_of(root) / "tensorboard")
    reader = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(logs)
    reader.Reload()
    provider = data_provider.MultiplexerDataProvider(reader, logs)
    context = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        allowed_statuses=api_pb2.Status.values(), slice_size=99
    )
    groups = list_session_groups.Handler(RequestContext(), context, "", request).run()
    return {
        group.name: {name: value.ListFields()[0][1] for name, value in group.hparams.items()}
        | {metric.name.tag: metric.value for metric in group.metric_values}
        for group in groups.session_groups
    }


def test_the_tab_has_the_rows_and_follows_them(sweep):
    four_runs(sweep)
    sweep.watch()
    row = table(sweep.root)["brisk"]
    assert row.pop("run/size") > 0 and row.pop("state") == "finished"
    expected = {"lr": 0.002, "best/val_loss": 0.2, "run/epoch": 3, "run/checkpoints": 3}
    assert row == pytest.approx(expected)

    sweep.write("wild/epoch_4.pt", full(val_loss=0.1, config={"lr": 0.009, "width": 64}))
    add_run(sweep, "wide", 0.7, config={"lr": 0.002, "width": 128})
    shutil.rmtree(sweep.root / "calm")
    sweep.watch()
    rows = table(sweep.root)
    assert {run: row["width"] for run, row in rows.items()} == {
        "brisk": 64,
        "mild": 64,
        "wild": 64,
        "wide": 128,
    }
    assert rows["wild"]["best/val_loss"] == pytest.approx(0.1)


def test_the_process_that_watches_loads_neither_numpy_nor_a_file_reader(trainer):
    for name in "ab":
        trainer.steps(1, 2, name=name + "/step_{}.pt")
    script = (
        "import sys; from ckptd.cli.main import ckptd;"
        " ckptd(['watch', sys.argv[1], '--once'], standalone_mode=False); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, trainer.root], text=True)
    assert len(list(trainer.root.glob(".ckptd/tensorboard/*/hparams-*"))) == 2
    assert not {"numpy", "boto3", "ckptd.conversion.jobs"} & set(loaded.split())
