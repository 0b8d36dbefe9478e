"""Small valid files of every format, for the fuzzer to damage."""

import argparse
import collections
import datetime
import json
import pickle
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from tests.formats.oracle import checkpoint, converted, rezipped, saved, trained
from tests.formats.test_objects import AttrDict, Call, Outer, Pair, Phase, Slotted, Tagged, Wrapper
from tests.formats.test_round_trip import unusual_values

CALLS = []


def canary(*args):
    """Seeds name this function, and the reader must never call it."""
    CALLS.append(args)


def _contents():
    model, optimizer = trained()
    log = [{"step": 3, "eval_loss": 0.5}]
    monitor = {"monitor": "val_loss", "current_score": torch.tensor(0.5), "best_model_path": "a/b"}
    grid = np.arange(6.0).reshape(2, 3)
    yield checkpoint(step=3, args=argparse.Namespace(out=Path("/a")), ema=model.state_dict())
    yield {"net": torch.nn.DataParallel(model), "opt": optimizer, "hook": Call(canary, (1,))}
    yield {"model": {"a.weight": torch.full((4, 4), torch.nan)[:, ::2], "b.weight": Wrapper(grid)}}
    yield {"callbacks": {"c": monitor}, "state": {"step": 3, "log_history": log, "losses": [0.5]}}
    yield [grid, grid.T.astype(">f4"), np.float16(1), np.array(["a"]), np.array([None]), canary]
    yield [AttrDict(a=1), Outer.Inner(), Pair(1, 2), Phase.TRAIN, Slotted(1), {(1, 2): {3}}]
    yield [collections.deque([1]), datetime.date(2024, 1, 1), torch.ones(2).as_subclass(Tagged)]
    yield {"w": torch.ones(2, 2).to(torch.float8_e5m2), "b": torch.ones(3, dtype=torch.half)}
    yield from ({"model": {"a.weight": value}} for value in unusual_values().values())
    yield from ({"model": {"a.weight": each}} for each in unusual_values()["quantized"][-2:])


def write_seeds(directory: Path) -> list[Path]:
    directory.mkdir(exist_ok=True)
    paths = []
    with warnings.catch_warnings(action="ignore"):
        for index, content in enumerate(_contents()):
            paths.append(saved(directory / f"{index}.pt", content))
            options = {"legacy": index % 2 == 0, "pickle_protocol": (4, 2, 5)[index % 3]}
            paths.append(saved(directory / f"{index}b.pt", content, **options))
        torch.jit.script(trained()[0]).save(directory / "script.pt")
        dcp.save(checkpoint(step=3), checkpoint_id=directory)
    converted(paths[0])
    rezipped(saved(directory / "deflated.pt", checkpoint()), compression=zipfile.ZIP_DEFLATED)
    save_file(checkpoint()["model"], directory / "a.safetensors", {"step": "3"})
    (directory / "plain.pkl").write_bytes(pickle.dumps({"loss": [0.5], "w": torch.ones(2)}))
    state = {"global_step": 3, "epoch": 1.5, "log_history": [{"step": 3, "loss": 0.5}]}
    (directory / "state.json").write_text(json.dumps(state))
    (directory / "CKPT.yaml").write_text("loss: 0.25\nstep: 3\nbest_path: a/b\n")
    return sorted(path for path in directory.iterdir() if path.suffix != ".distcp")
