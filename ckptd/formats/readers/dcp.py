"""`torch.distributed.checkpoint` directories, their shards put together into whole tensors."""

import math
import os
from collections.abc import Callable
from typing import Any

from ckptd.errors import BadCheckpoint, Corrupt, Truncated, Unsupported
from ckptd.formats.content import limits
from ckptd.formats.content.document import Document
from ckptd.formats.content.sources import File, Source, Window
from ckptd.formats.content.splicing import Corner
from ckptd.formats.content.tensors import Piece, Tensor, check_counts
from ckptd.formats.content.walk import entries, key_text
from ckptd.formats.pickles.converter import CLASS_KEY
from ckptd.formats.pickles.plain import Plain
from ckptd.formats.pickles.unpickle import Instance, state_of
from ckptd.formats.readers.safetensors_format import is_safetensors, read_safetensors
from ckptd.formats.readers.torch_zip import read_zip
from ckptd.formats.values.tiles import assembled, cover_exactly

SHARD_SUFFIX = ".distcp"
METADATA_SUFFIX = ".metadata"
# The class of a piece that holds the chunks which one rank wrote of a tensor.
CHUNKS = "torch.distributed.checkpoint.Chunks"
_OPTIMIZER_DEPTH = 6
# Gives the file at a path, or None if there is none.
_Open = Callable[[str], Source | None]


def is_metadata(raw: Any) -> bool:
    return isinstance(raw, Instance) and raw.name.endswith("checkpoint.metadata.Metadata")


def read_dcp(path: str, plain: Plain, metadata: Instance, open_shard: _Open) -> Document:
    reader = _Reader(path, plain, open_shard)
    try:
        with limits.parsing("its metadata"):
            reader.read(state_of(metadata))
    except BaseException:
        reader.document.close()
        raise
    return reader.document


def _restore_indices(value: Any, depth: int) -> None:
    """Saving made every key a string, and an optimizer finds its state by parameter number."""
    fields = value if isinstance(value, dict) else {}
    state, groups = fields.get("state"), fields.get("param_groups")
    if isinstance(state, dict) and isinstance(groups, list):
        listed = (group.get("params") for group in groups if isinstance(group, dict))
        numbers = {key_text(n): n for each in listed for _, n in entries(each) if type(n) is int}
        value["state"] = {numbers.get(key, key): each for key, each in state.items()}
    elif depth:
        for child in {id(child): child for _, child in entries(value)}.values():
            _restore_indices(child, depth - 1)


class _Reader:
    def __init__(self, path: str, plain: Plain, open_shard: _Open) -> None:
        self.document = Document(format="dcp", content={}, checksummed=True)
        self._directory, name = os.path.split(path)
        # Without collectives, each rank writes a `__RANK.metadata` with its own chunks alone.
        self._is_of_one_rank = name != METADATA_SUFFIX
        self._plain, self._open_shard = plain, open_shard
        self._files: dict[str, Source] = {}
        self._safetensors: dict[tuple[str, int], dict[str, Tensor]] = {}
        self._places: dict[tuple[str, Corner | None], dict[str, Any]] = {}

    def read(self, metadata: dict[str, Any]) -> None:
        limits.check_tensor_count(len(metadata["storage_data"]))
        for raw_index, place in metadata["storage_data"].items():
            index = state_of(raw_index)
            self._places[index["fqn"], self._plain.of(index.get("offset"))] = state_of(place)
        paths = self._plain.of(metadata.get("planner_data")) or {}
        for name, entry in metadata["state_dict_metadata"].items():
            described = state_of(entry)
            value = self._tensor(name, described) if described else self._item(name, None)
            self._insert(paths.get(name, (name,)), value)
        _restore_indices(self.document.content, _OPTIMIZER_DEPTH)

    def _insert(self, path: tuple[Any, ...], value: Any) -> None:
        if len(path) > limits.NESTING:
            raise limits.too_deep()
        if not path or not all(type(key) in (str, int) for key in path):
            raise ValueError("a key is neither a name nor an index")
        container = self.document.content
        for key, following in zip(path, (*path[1:], None), strict=True):
            if isinstance(container, list):
                check_counts(key)
                self._plain.spend(max(0, key + 1 - len(container)))
                container += [None] * (key + 1 - len(container))
            elif key not in container:
                container[key] = None
            if following is None:
                container[key] = value
            elif container[key] is None:
                container[key] = [] if isinstance(following, int) else {}
            container = container[key]

    def _tensor(self, name: str, described: dict[str, Any]) -> Tensor | Piece:
        shape = tuple(self._plain.of(described["size"]))
        shards: list[tuple[Corner, Tensor]] = []
        for chunk in map(state_of, described["chunks"]):
            corner, size = self._plain.of(chunk["offsets"]), self._plain.of(chunk["sizes"])
            if not math.prod(size) and math.prod(shape):
                continue
            check_counts(*corner)
            shard = self._item(name, corner)
            inside = all(a + n <= whole for a, n, whole in zip(corner, size, shape, strict=True))
            if type(shard) is not Tensor or shard.shape != size or not inside:
                raise Corrupt(f"a shard of {name} does not fit the metadata")
            shards.append((corner, shard))
        if not cover_exactly(shape, shards):
            if not self._is_of_one_rank:
                raise Corrupt(f"the shards of {name} do not make up the whole tensor")
            self.document.inert.add(CHUNKS)
            return Piece({CLASS_KEY: CHUNKS, "shape": shape, "chunks": shards})
        whole = assembled(shape, shards)
        self.document.feeds |= {s.storage: whole.storage for _, s in shards if s is not whole}
        return whole

    def _item(self, name: str, corner: Corner | None) -> Any:
        place = self._places.pop((name, corner))
        if place.get("transform_descriptors"):
            raise Unsupported(f"{name} was saved through a stream extension")
        file_name, start, length = place["relative_path"], place["offset"], place["length"]
        check_counts(start, length)
        try:
            file = self._file(file_name)
            if start + length > file.size:
                raise Truncated("the file ends too early")
            if corner is not None and is_safetensors(file.read(start, min(10, file.size - start))):
                return self._from_safetensors(file_name, start)[name]
            item = read_zip(file, start, length)
        except BadCheckpoint as error:
            whole_but_bad = file_name in self._files and start + length <= file.size
            kind = Corrupt if whole_but_bad else type(error)
            raise kind(f"{name} in {file_name}: {error}") from error
        return self._taken(item)

    def _from_safetensors(self, name: str, start: int) -> Any:
        """In that serialization a file's tensors are one block, which follows its other items."""
        if (name, start) not in self._safetensors:
            file = self._files[name]
            block = read_safetensors(Window(file, start, file.size - start))
            self._safetensors[name, start] = self._taken(block)
        return self._safetensors[name, start]

    def _taken(self, item: Document) -> Any:
        self.document.storages += item.storages
        self.document.inert |= item.inert
        self.document.checksummed &= item.checksummed
        return item.content

    def _file(self, name: str) -> Source:
        if name not in self._files:
            if os.path.basename(name) != name or not name.endswith(SHARD_SUFFIX):
                raise Unsupported("it is not a shard file in the same directory")
            file = self._open_shard(os.path.join(self._directory, name))
            if file is None:
                raise Truncated("the file is missing")
            self._files[name] = file
            self.document.files += [file] if isinstance(file, File) else []
        return self._files[name]
