"""The one-time notice for a tree with no keep rule."""

from msgspec.structs import replace

from ckptd.engine.tree import Tree
from ckptd.records import Problem
from ckptd.retention.plan import Pointers, doomed, plan
from ckptd.text import counted, size_text

NO_RULE = "no rule"
_SUGGESTED = 3


def advice(tree: Tree) -> Problem | None:
    policy = tree.policy_for(tree.location.top)
    if not (scopes := tree.usages()):
        return None
    trial = replace(
        policy, settings=replace(policy.settings, keep_last=_SUGGESTED), evaluating=False
    )
    sizes = []
    for scope in scopes:
        records = tree.stored_records(scope)
        going = doomed(records, plan(records, trial, Pointers(), tree.clock()))
        sizes += [record.save.size for record in going if record.place == "present"]
    freed = f"about {size_text(sum(sizes))} ({counted(len(sizes), 'checkpoint')})"
    message = (
        f"no keep rule, so no file in {tree.location.directory} is removed;"
        f" --keep-last {_SUGGESTED} would free {freed if sizes else 'nothing yet'}"
    )
    return Problem(NO_RULE, "notice", message)
