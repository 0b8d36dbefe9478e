"""The slow way to an answer: check the candidate, and the next if that one is bad."""

from functools import partial
from pathlib import Path
from typing import Any

from ckptd.commands.access import OpenTree, as_one_save, query
from ckptd.commands.choice import Answer, Choice, in_place
from ckptd.commands.stored_answer import Found, Question, all_answers, choice_among, ready
from ckptd.engine.copies import copy_on_demand, rebuilt_original
from ckptd.engine.renewal import renewed
from ckptd.engine.run import Run
from ckptd.engine.shared_reader import SharedReader
from ckptd.engine.verify import verify
from ckptd.errors import NoCheckpoint
from ckptd.store.location import Location, locate, store_of


def checked_answer(location: Location, question: Question) -> Found:
    if question.best_by or question.best_mode:
        # This ranking is for one question, so it must not reach the store.
        rules = {"best_mode": question.best_mode}
        rules |= {"best_by": question.best_by} if question.best_by else {}
        return _answer(question, OpenTree(location._replace(rules=rules), "read"))
    if location.top != "." or not location.store:
        # A store for one checkpoint's own directory would land among its siblings.
        save = as_one_save(location.directory)
        if save and save.position:
            return _answer(question, OpenTree(Location(location.directory, ".", None, {}), "read"))
    return query(location, partial(_answer, question), creates=question.wants == "copy")


def _answer(question: Question, opened: OpenTree) -> Found:
    if not opened.tree.writes:  # Otherwise the run's lock makes ranks wait for each other.
        opened.tree.reader = SharedReader()
    for scope in opened.stale:
        opened.with_run(scope, lambda run: None, all_trash=False)
    tried: list[str] = []
    failed: tuple[str, NoCheckpoint] | None = None
    while True:
        location = opened.tree.location
        answers = opened.tree.with_repair(lambda: all_answers(opened.tree.catalog))
        choice = (
            _instead(location, answers, question, *failed)
            if failed
            else choice_among(location, answers, question)
        )
        if found := ready(location, choice, question):
            return found
        entry = choice.entry
        if tried.count(entry["id"]) > 2:
            raise NoCheckpoint(f"{entry['checkpoint']['original']} keeps changing while it is read")
        tried.append(entry["id"])
        run_path = location.root / entry["checkpoint"]["run"]
        if (
            question.wants == "copy"
            and opened.has_inner_stores
            and _has_own_store(run_path, location)
        ):
            series = entry["checkpoint"]["series"]
            inner = checked_answer(locate(run_path), question._replace(series=series))
            return inner._replace(checkpoint=inner.checkpoint | {"run": entry["checkpoint"]["run"]})
        try:
            rebuilt = opened.with_run(
                entry["scope"], partial(_prepare, entry, question), all_trash=False
            )
        except NoCheckpoint as error:
            if question.which != "latest":
                raise
            failed, rebuilt = (entry["checkpoint"]["run"], error), None
        if rebuilt and (found := ready(location, choice, question._replace(wants="copy"))):
            return Found(str(rebuilt), found.checkpoint | {"original": str(rebuilt)}, found.note)


def _instead(
    location: Location, answers: list[Answer], question: Question, run: str, error: NoCheckpoint
) -> Choice:
    """The run's next choice, where an overwritten save cannot be rebuilt from its copy."""
    try:
        entry, note = choice_among(location, in_place(answers, run), question)
    except NoCheckpoint:
        raise error from None
    return Choice(entry, "; ".join(filter(None, (str(error), note))))


def _has_own_store(run_path: Path, location: Location) -> bool:
    below = (each for each in (run_path, *run_path.parents) if location.directory in each.parents)
    return not location.store and any(map(store_of, below))


def _prepare(entry: dict[str, Any], question: Question, run: Run) -> Path | None:
    """Check a record and make what is wanted of it. Returns the original, if it was rebuilt."""
    if not (record := run.records.get(entry["id"])):
        return None
    if question.wants == "copy" or not entry["in_place"]:
        record = renewed(run, record)
    if question.wants == "original" and not entry["in_place"]:
        return rebuilt_original(run, record)
    if question.which == "latest":
        # A fast trainer has saved again meanwhile, and would stay one save ahead for ever.
        new = (r for r in run.all if r.series_key == record.series_key and r.status == "unchecked")
        alike = (
            r
            for r in new
            if question.wants != "original" or r.save.resumable == record.save.resumable
        )
        record = max((record, *alike), key=lambda r: (r.place == "present", r.order))
    if question.wants == "copy" and (record.is_there or record.copy):
        copy_on_demand(run, record)
    elif record.place == "present":
        verify(run, record)
    return None
