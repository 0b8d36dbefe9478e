"""An archive that wraps torch files, such as Stable-Baselines3's zip or NeMo's tar, as one file."""

from ckptd.errors import BadCheckpoint, Corrupt, Foreign, Truncated
from ckptd.formats.content import limits
from ckptd.formats.content.document import Document
from ckptd.formats.content.tensors import Bundle
from ckptd.formats.readers import dcp, legacy, texts
from ckptd.formats.readers.archives import Entry, may_hold_tensors, no_checkpoint
from ckptd.formats.readers.safetensors_format import is_safetensors, read_safetensors
from ckptd.formats.readers.torch_zip import read_zip


def read_bundle(entries: dict[str, Entry], kind: str) -> Document:
    """Files that are neither tensors nor text are verified with the rest, and left out."""
    bundle = Document(format="archive", content=Bundle(), checksummed=True)
    text_bytes = pickle_bytes = 0
    has_tensors = False
    for name, entry in entries.items():
        if entry.record:
            bundle.extras[entry.record] = name
        member = _member(name, entries, wants_text=text_bytes < limits.TEXT_BYTES)
        if member is None:
            continue
        if member.format == "text":
            text_bytes += entry.source.size
            bundle.content[name] = texts.kept(name, member)
            continue
        has_tensors = True
        bundle.content[name] = member.content
        bundle.storages += member.storages
        bundle.extras |= {each: f"{name}/{record}" for each, record in member.extras.items()}
        bundle.feeds |= member.feeds
        bundle.inert |= member.inert
        bundle.checksummed &= member.checksummed or entry.record is not None
        limits.check_tensor_count(len(bundle.storages))
        if (pickle_bytes := pickle_bytes + len(member.structure or b"")) > limits.PICKLE_BYTES:
            raise limits.past("pickle size", limits.PICKLE_BYTES, "bytes")
    if not has_tensors:
        raise no_checkpoint(kind)
    return bundle


def _member(name: str, entries: dict[str, Entry], wants_text: bool) -> Document | None:
    source = entries[name].source
    try:
        head = source.read(0, min(source.size, 512))
        if name.endswith(dcp.METADATA_SUFFIX) and head.startswith(b"\x80"):
            plain, raw, _ = legacy.read_pickle(source)
            if dcp.is_metadata(raw):
                shards = {path: entry.source for path, entry in entries.items()}
                return dcp.read_dcp(name, plain, raw, shards.get)
        elif may_hold_tensors(name) and not name.endswith(dcp.SHARD_SUFFIX):
            if head.startswith(b"PK\3\4"):
                return read_zip(source)
            if head.startswith(legacy.SIGNATURES):
                return legacy.read_legacy(source)
            if is_safetensors(head):
                return read_safetensors(source)
            if not name.endswith(".bin") and not texts.looks_like_text(head):
                raise Corrupt("its header is damaged")
        elif wants_text and head and texts.looks_like_text(head):
            text = texts.read_text(source, "")
            return None if text.structure is None else text
    except Foreign:
        pass
    except BadCheckpoint as error:
        # The archive has its end, so nothing in it is still being written.
        kind = Corrupt if isinstance(error, Truncated) else type(error)
        raise kind(f"{name}: {error}") from error
    return None
