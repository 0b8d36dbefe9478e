"""`latest` and `best` with `--mirror`: choose among both places, and fetch what is better there."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ckptd.commands.access import OpenTree, query
from ckptd.commands.choice import Choice
from ckptd.commands.fetching import Taken, bring, in_home
from ckptd.commands.fresh_answer import checked_answer
from ckptd.commands.mirror_listing import OpenMirror, open_mirror, saves_around
from ckptd.commands.stored_answer import Found, Question, choice_among, location_of, ready
from ckptd.engine import gate, mirroring
from ckptd.engine.answers import answers_of
from ckptd.engine.copies import copy_on_demand
from ckptd.engine.renewal import renewed
from ckptd.engine.run import Run
from ckptd.engine.stored_run import StoredRun
from ckptd.errors import Corrupt, MirrorError, NoCheckpoint, NothingSaved
from ckptd.filesystem.paths import join, relative, within
from ckptd.mirror import candidates, damage, history
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.decisions import reasons_for
from ckptd.mirror.fetch import Fetch, one_at_a_time
from ckptd.mirror.local import below, known_writer
from ckptd.mirror.manifest import shareable
from ckptd.mirror.parsing import TooNew
from ckptd.records import Policy, Record
from ckptd.store.location import Location


class _Chosen(NamedTuple):
    """The choice as the mirror has it, and as this machine has it. One may be missing."""

    save: RemoteSave | None = None
    record: Record | None = None
    is_overwritten: bool = False
    note: str | None = None


def mirrored_answer(directory: Path, question: Question, url: str) -> Found:
    return _Search(directory, question, open_mirror(url, directory.name)).answer()


class _Search:
    def __init__(self, directory: Path, question: Question, mirror: OpenMirror) -> None:
        self._directory, self._question, self._mirror = directory, question, mirror
        self._url, self._notes = mirror.remote.url, mirror.unreadable()
        if any(isinstance(error, TooNew) for error in mirror.contents.unreadable.values()):
            raise MirrorError(f"{self._url} was written by a newer ckptd; upgrade to use it")
        self._damaged: dict[str, str] = {}
        self._seen: set[str] = set()
        self._policy = Policy()

    def answer(self) -> Found:
        if not (found := self._without_fetching(self._choose())):
            with one_at_a_time(self._directory):
                # Another rank may have fetched it meanwhile.
                while not (found := self._without_fetching(chosen := self._choose())):
                    if found := self._fetched(chosen):
                        break
        notes = [*self._notes, *filter(None, [found.note])]
        return found._replace(note="; ".join(dict.fromkeys(notes)) or None)

    def _saves(self) -> list[RemoteSave]:
        """Where some are damaged, those in the mirror's trash stand in."""
        contents = self._mirror.contents
        saves = [s._replace(fault=self._damaged.get(s.id, s.fault)) for s in contents.saves]
        if contents.unreadable or any(save.fault and not save.pruned for save in saves):
            return [save._replace(pruned=()) for save in saves]
        return saves

    def _choose(self) -> _Chosen:
        if not self._mirror.contents.saves:
            return _Chosen()
        location = location_of(self._directory)
        if location.is_empty:
            return self._among([], location, Policy())
        return query(location, self._among_checked)

    def _among_checked(self, opened: OpenTree) -> _Chosen:
        for scope in opened.stale:
            opened.with_run(scope, lambda run: None)
        location, tried = opened.tree.location, set()
        while True:
            stored = [StoredRun(opened.tree, scope) for scope in opened.scopes]
            chosen = self._among(stored, location, opened.tree.policy_for(location.top))
            if not (record := chosen.record) or record.status != "unchecked" or record.id in tried:
                return chosen
            tried.add(record.id)
            check = partial(mirroring.checked_at, anchor=record.save.anchors[0])
            in_home(history.directory_of(record), check, opened)

    def _among(self, stored: list[StoredRun], location: Location, own: Policy) -> _Chosen:
        question, saves, top = self._question, self._saves(), location.top
        local = below(top, [record for run in stored for record in run.all])
        rollbacks = {
            relative(home, top) if within(home, top) else ".": last
            for run in stored
            for home, last in run.state.rolled_back.items()
            if location.covers(home)
        }
        theirs = candidates.last_policy(saves)
        policy = theirs if own == Policy() else own
        policy = policy.with_evaluator(policy.evaluator or theirs.evaluator)
        by, mode = question.best_by, question.best_mode
        self._policy = shareable(policy, rules=False, best_by=by, best_mode=mode)
        self._seen = {record.id for record in local}
        writer = known.id if location.store and (known := known_writer(location.store)) else ""
        resuming = question.which == "latest"
        records = candidates.beside(saves, local, writer, rollbacks, resuming=resuming)
        reasons = reasons_for(records, self._policy, history.pointers_of(saves), time.time())
        answers = answers_of(".", records, self._policy, reasons, rollbacks=rollbacks)
        try:
            entry, note = choice_among(Location(self._directory, ".", None, {}), answers, question)
        except NothingSaved:
            return _Chosen()
        save = next((save for save in saves if save.id == entry["id"]), None)
        twins = history.twins([save], local) if save else {entry["id"]: None}
        here = [record for record in local if record.id in twins and record.is_there]
        if save and resuming and question.wants == "original":
            # One that has lost its optimizer here is whole there.
            here = [r for r in here if r.save.resumable >= save.record.save.resumable]
        return _Chosen(save, next(iter(here), None), not entry["in_place"], note)

    def _without_fetching(self, chosen: _Chosen) -> Found | None:
        save, record = chosen.save, chosen.record
        if save and record and record.place == "present":
            if Fetch(save, self._directory).was_cut_short:
                return None
            return self._found(self._directory, save, chosen.note)
        if save and not record:
            return None
        try:
            return checked_answer(location_of(self._directory), self._question)
        except NothingSaved:
            if around := saves_around(self._url):
                run = around.remote.url
                raise NoCheckpoint(f"{self._url} is part of a save; give its run, {run}") from None
            if doubt := self._notes or self._mirror.unlisted():
                raise NoCheckpoint(f"there is no good checkpoint to fetch: {doubt[0]}") from None
            raise

    def _fetched(self, chosen: _Chosen) -> Found | None:
        """An old best does not take the name of a newer save, and goes to the user's cache."""
        save = chosen.save
        assert save
        if known := damage.recall(save, self._mirror.contents):
            self._note_damage(save, known)
            return None
        try:
            with suppress(Taken):
                if not chosen.is_overwritten:
                    displaces = self._seen if self._question.which == "latest" else None
                    self._notes += bring(self._mirror, save, self._directory, displaces=displaces)
                    return self._found(self._directory, save, chosen.note)
            with one_at_a_time(apart := gate.swept_cache() / save.manifest.id / "files"):
                os.utime(apart.parent)
                bring(self._mirror, save, apart)
                return self._found(apart, save, chosen.note)
        except Corrupt as error:
            self._note_damage(save, str(error))
            damage.remember(save, self._mirror.contents, str(error))
            # Another machine may have pruned it meanwhile, for a newer one.
            self._mirror = open_mirror(self._url, self._directory.name)
            return None

    def _found(self, directory: Path, save: RemoteSave, note: str | None) -> Found:
        """This very save, which a tree that lacks the others might not choose by itself."""

        def choice_in(run: Run) -> Choice | None:
            if not (record := mirroring.checked_at(run, save.anchor)):
                return None
            if self._question.wants == "copy":
                copy_on_demand(run, renewed(run, record))
            policy = run.policy.with_evaluator(self._policy.evaluator)
            (answer,) = answers_of(run.scope, [run.records[record.id]], policy, run.plan())
            return Choice(answer["latest"], note) if "latest" in answer else None

        def found_in(opened: OpenTree) -> Found:
            choice = in_home(save.home, choice_in, opened)
            if choice and (found := ready(opened.tree.location, choice, self._question)):
                return found
            raise NoCheckpoint(f"{directory / save.record.path} has just changed; try again")

        return query(location_of(directory), found_in, creates=self._question.wants == "copy")

    def _note_damage(self, save: RemoteSave, cause: str) -> None:
        self._damaged[save.id] = cause
        self._notes.append(f"{join(self._url, save.record.path)} is damaged: {cause}")
