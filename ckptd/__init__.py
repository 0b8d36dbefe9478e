"""Validate, normalize, evaluate, plot and prune PyTorch checkpoints."""

from ckptd.errors import BadCheckpoint, CkptdError, NoCheckpoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ckptd.api import best, checkpoints, convert, follow, latest, load, load_into
    from ckptd.checkpoint import Checkpoint

__all__ = [
    "BadCheckpoint",
    "Checkpoint",
    "CkptdError",
    "NoCheckpoint",
    "best",
    "checkpoints",
    "convert",
    "follow",
    "latest",
    "load",
    "load_into",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Late, so that the command and its workers do not pay for the API."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("ckptd.api"), name)

    def __dir__() -> list[str]:
        return __all__
