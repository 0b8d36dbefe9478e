"""The user's evaluator file: importing it within its project, and calling its functions."""

import importlib
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from ckptd.errors import EvaluatorError
from ckptd.evaluation.evaluator import Poisoned

PROJECT_MARKS = ("pyproject.toml", "setup.py", ".git")
ARGUMENTS = {
    "evaluate": ("checkpoint",),
    "make_model": ("checkpoint",),
    "make_data": (),
    "loss": ("model", "batch"),
    "samples": ("model", "batch"),
}
ON_REQUEST = ("run", "device")
OUT_OF_MEMORY = ("out of memory", "can't allocate memory")
_NAMEABLE = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_OWN_CODE = str(Path(__file__).parent)


class UserFile:
    def __init__(self, path: str, source: bytes) -> None:
        self._path = Path(path).resolve()
        self._imported_before = set(sys.modules)
        with self.blamed("importing it"):
            self._module = _import(self._path, source)
        self._project_files = self._stamp_project_files()
        self._check_functions()

    def defines(self, name: str) -> bool:
        # `import evaluate` and `from . import loss` bind these names too.
        return callable(getattr(self._module, name, None))

    def asks_for(self, name: str, parameter: str) -> bool:
        return parameter in inspect.signature(getattr(self._module, name)).parameters

    def call(self, name: str, *args: Any, **on_request: Any) -> Any:
        function = getattr(self._module, name)
        with self.blamed(name):
            if not on_request:
                return function(*args)
            bound = _bind(function, args, on_request)
            return function(*bound.args, **bound.kwargs)

    def forget_if_project_changed(self) -> bool:
        """Unload the project's modules if one was edited, so that a retry sees the fix."""
        if all(_stamp(file) == stamp for file, stamp in self._project_files.values()):
            return False
        for name in self._project_files:
            sys.modules.pop(name, None)
        return True

    @contextmanager
    def blamed(self, action: str) -> Iterator[None]:
        """Turn whatever the user's code raises into one line and its traceback."""
        try:
            yield
        except (EvaluatorError, Poisoned):
            raise
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            failure = _failure(action, error, str(self._path))
            raise (Poisoned(failure) if _is_out_of_memory(error) else failure) from None

    def _stamp_project_files(self) -> dict[str, tuple[str, int | None]]:
        files = {
            name: vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if name not in self._imported_before and isinstance(module, ModuleType)
        }
        return {
            name: (file, _stamp(file))
            for name, file in files.items()
            if file and not file.startswith((sys.prefix, sys.base_prefix))
            if "-packages/" not in file
        }

    def _check_functions(self) -> None:
        if self.defines("evaluate"):
            self._check_arguments("evaluate")
            return
        missing = [name for name in ("make_model", "make_data") if not self.defines(name)]
        if not (self.defines("loss") or self.defines("samples")):
            missing.append("loss or samples")
        if missing:
            raise EvaluatorError(
                f"it defines no {', no '.join(missing)}; an evaluator needs make_model, "
                "make_data and loss or samples, or else evaluate(checkpoint)"
            )
        for name in filter(self.defines, ARGUMENTS.keys() - {"evaluate"}):
            self._check_arguments(name)

    def _check_arguments(self, name: str) -> None:
        function, args = getattr(self._module, name), ARGUMENTS[name]
        try:
            if name in ("loss", "samples"):
                inspect.signature(function).bind(*args)
            else:
                _bind(function, args, dict.fromkeys(ON_REQUEST))
        except TypeError as error:
            expected = f"{name}({', '.join(args)})"
            raise EvaluatorError(f"{name} cannot be called as {expected}: {error}") from None


def _bind(function: Any, args: tuple[Any, ...], offered: dict[str, Any]) -> inspect.BoundArguments:
    """Pass what is offered by name if it is asked for, and `args` if there is room for them."""
    signature = inspect.signature(function)
    named = {name: value for name, value in offered.items() if name in signature.parameters}
    others = [p for p in signature.parameters.values() if p.name not in named]
    if args and others and others[0].kind in _NAMEABLE:
        return signature.bind(**{others[0].name: args[0]}, **named)
    return signature.bind(*(args if others else ()), **named)


def _import(path: Path, source: bytes) -> ModuleType:
    """Run `source` as the module at `path`, with the imports that its project would give it."""
    sys.dont_write_bytecode = True  # The project may lie in a watched tree.
    sys.argv[:] = [str(path)]
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    _extend_import_path(path, packages)
    name = ".".join([*(package.name for package in reversed(packages)), path.stem])
    module = ModuleType(name)
    module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
    code = compile(source, str(path), "exec", dont_inherit=True)
    linecache.checkcache()
    if getattr(sys.modules.get(name), "__file__", str(path)) == str(path):
        sys.modules[name] = module  # Dataclasses and a DataLoader's workers look it up there.
    exec(code, vars(module))
    return module


def _extend_import_path(path: Path, packages: list[Path]) -> None:
    marked = (d for d in path.parents if any((d / mark).exists() for mark in PROJECT_MARKS))
    # Within a package, a sibling such as `datasets` must not hide the installed one.
    first = packages[-1].parent if packages else path.parent
    last = (path.parent, next(marked, first))
    sys.path[:] = dict.fromkeys([str(first), *sys.path, *map(str, last)])
    importlib.invalidate_caches()


def _stamp(file: str) -> int | None:
    return os.stat(file).st_mtime_ns if os.path.exists(file) else None


def _is_out_of_memory(error: BaseException) -> bool:
    is_torch_oom = isinstance(error, RuntimeError) and any(s in str(error) for s in OUT_OF_MEMORY)
    return isinstance(error, MemoryError) or is_torch_oom


def _failure(action: str, error: BaseException, file: str) -> EvaluatorError:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_OWN_CODE)]
    lines = [frame.lineno for frame in trace.stack if frame.filename == file]
    where = f" at line {lines[-1]}" if lines else ""
    verb = "ran out of memory" if _is_out_of_memory(error) else "failed"
    words = "".join(f": {line[:300]}" for line in str(error).strip().splitlines()[:1])
    message = f"{action} {verb}{where}: {type(error).__name__}{words}"
    return EvaluatorError(message, "".join(trace.format()))
