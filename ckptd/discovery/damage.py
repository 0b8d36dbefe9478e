"""What a save's own files show to be wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import chain, pairwise

from ckptd.discovery import words as table
from ckptd.discovery.drafts import Draft, Fault, Member
from ckptd.discovery.items import BROKEN, File
from ckptd.discovery.names import parse
from ckptd.discovery.scan import SIZE
from ckptd.filesystem.paths import basename, join, parent, relative
from ckptd.normalize.words import RANK_PREFIX, SHARD_NAME

# A copy writes files in any order, but it takes no longer than this for each.
_PAUSE_OF_A_COPY = 10.0
_SLOWEST_COPY = 5e6  # Bytes a second.


def damage(draft: Draft, held_data: Container[str]) -> Fault | None:
    """`held_data` has the paths and the kinds of member that were not empty in earlier saves."""
    if fault := _broken_member(draft, held_data):
        return fault
    if not draft.networks:
        hollow = any(file.outline.weights for file in draft.own)
        return "incomplete", "its weights have no elements" if hollow else "it has no weights"
    causes = _missing_shards(draft)
    if not draft.is_one_file:
        others = _missing_ranks(draft), _missing_companion(draft), _half_overwritten(draft)
        causes = chain(causes, *others)
    return next((("incomplete", cause) for cause in causes), None)


def _broken_member(draft: Draft, held_data: Container[str]) -> Fault | None:
    several = draft.is_several
    for member in draft.members:
        file, outline = member.file, member.file.outline
        named = parse(basename(file.path)).suffix in table.CHECKPOINT_SUFFIXES if several else True
        prefix = f"{basename(file.path)}: " if several else ""
        if outline.kind in BROKEN and (file.stamp[SIZE] or _was_emptied(member, draft, held_data)):
            return outline.kind, f"{prefix}{outline.problem}"
        if named and (outline.kind == "foreign" or (outline.kind == "text" and not several)):
            return "unsupported", f"{prefix}{outline.problem or 'it is not a checkpoint file'}"
    return None


def _was_emptied(member: Member, draft: Draft, held_data: Container[str]) -> bool:
    """Whether an empty file should hold data. Others are markers, or parts that have no state."""
    if member.kind in held_data or member.file.path in held_data:
        return True
    name = parse(basename(member.file.path))
    is_the_optimizer = name.has(table.OPTIMIZER) and not draft.has_optimizer
    return (is_the_optimizer or not draft.networks) and not name.has(table.FINISHED)


def _missing_shards(draft: Draft) -> Iterator[str]:
    written = (file.path for file in draft.files if file.stamp[SIZE])
    if not (pieces := list(filter(None, map(SHARD_NAME.fullmatch, written)))):
        return
    # Where N is the position, as in `ckpt-7-of-50.pt`, the others are no part of this save.
    if not draft.is_several and any(int(match[2]) in draft.position for match in pieces):
        return
    for (stem, total), count in Counter((match[1], int(match[3])) for match in pieces).items():
        if count < total:
            yield f"{basename(stem)} has {count} of {total} shards"


def stated_ranks(draft: Draft) -> Iterator[tuple[list[File], tuple[int, ...]]]:
    """Each set of per-rank files whose size is stated, with the sizes that would be whole."""
    families = defaultdict(list)
    for member in draft.members:
        if "*" in member.kind and member.file.stamp[SIZE]:
            families[member.kind].append(member.file)
    if not families:
        return
    outlines = [file.outline for file in draft.files]
    replicas = max(outline.replicas for outline in outlines)
    shares = max((max(outline.ranks) for outline in outlines if outline.ranks), default=1)
    for files in families.values():
        name = relative(files[0].path, parent(draft.items[0].path))
        if named := table.RANKS_IN_NAME.search(name):
            yield files, (int(named[named.lastindex or 0]),)
        elif replicas and table.REPLICA_IN_NAME.search(name):
            yield files, (replicas * shares,)
        elif counts := max(file.outline.ranks for file in files):
            yield files, counts


def _missing_ranks(draft: Draft) -> Iterator[str]:
    for files, counts in stated_ranks(draft):
        is_by_rank = draft.items[0].is_directory or _is_named_by_rank(files[0].path)
        if is_by_rank and len(files) not in counts and len(files) < max(counts):
            name = basename(files[0].path)
            yield f"it has {len(files)} of {max(counts)} ranks' files like {name}"
    ranks = {int(match[1]) for file in draft.files if (match := RANK_PREFIX.search(file.path))}
    if len(ranks) < max(ranks, default=0):
        yield f"it has the shards of {len(ranks)} of at least {max(ranks)} ranks"


def _is_named_by_rank(path: str) -> bool:
    names = map(parse, path.split("/")[-2:])
    return any(number.kind == "rank" for name in names for number in name.numbers)


def _missing_companion(draft: Draft) -> Iterator[str]:
    item = draft.items[0]
    if item.is_directory and draft.position:
        paths = {file.path for file in item.files}
        for words, member, companion in table.COMPANIONS:
            has_member = item.name.words == words and join(item.path, member) in paths
            if has_member and join(item.path, companion) not in paths:
                yield f"it lacks {companion}"


def _half_overwritten(draft: Draft) -> Iterator[str]:
    """An index is written after its shards, so a newer shard is part of another save."""
    by_index = defaultdict(list)
    for file in draft.files:
        for path in _indexes_of(file.path):
            by_index[path].append(file)
    for index in (file for file in draft.files if file.path in by_index):
        shards = by_index[index.path]
        newer = sorted((f for f in shards if f.mtime > index.mtime), key=lambda file: file.mtime)
        # An index holds no offsets, so the old one fits shards that were all written again.
        if index.outline.kind == "text" and len(newer) == len(shards):
            continue
        for before, shard in pairwise((index, *newer)):
            copying = _PAUSE_OF_A_COPY + shard.stamp[SIZE] / _SLOWEST_COPY
            if shard.mtime - before.mtime > copying:
                names = basename(shard.path), basename(index.path)
                yield f"it is half overwritten: {' is newer than '.join(names)}"


def _indexes_of(path: str) -> list[str]:
    """The paths of the files that may describe this one, if it is a shard."""
    if path.endswith(table.DISTRIBUTED_SHARD):
        # Without collectives each rank has its own, such as `__1.metadata` for `__1_0.distcp`.
        ranks = {"", basename(path).rpartition("_")[0]}
        return [join(parent(path), rank + table.DISTRIBUTED_METADATA) for rank in ranks]
    match = SHARD_NAME.fullmatch(path)
    return [f"{match[1]}{match[4]}.index.json"] if match else []
