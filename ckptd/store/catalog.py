"""The SQLite catalog: rows of JSON, by scope. It is a cache of the files, and can be rebuilt."""

import errno
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.errors import CatalogLost, StoreError

VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE scopes (
    name BLOB PRIMARY KEY, answered TEXT, settled TEXT, due REAL, unfinished INTEGER,
    answers TEXT, pointers TEXT, usage TEXT, heirlooms TEXT, state TEXT
);
CREATE TABLE outlines (scope BLOB, path BLOB, body TEXT, PRIMARY KEY (scope, path)) WITHOUT ROWID;
CREATE TABLE records (
    scope BLOB, id TEXT, path BLOB, archived INTEGER, body TEXT, PRIMARY KEY (scope, id)
);
CREATE INDEX records_in_use ON records (scope, archived, path);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_JSON_COLUMNS = ("answers", "pointers", "usage", "heirlooms", "state")
_ERRNO_OF = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_READONLY: errno.EACCES}
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_BUSY_SECONDS = 60


class Freshness(NamedTuple):
    """The keys under which a scope's answers were made and under which `watch` finished it."""

    answered: str | None = None
    settled: str | None = None
    due: float | None = None
    unfinished: bool | None = None


class Row(NamedTuple):
    path: str
    archived: bool
    body: Any


def _stored(column: str, value: Any) -> Any:
    return json.dumps(value) if column in _JSON_COLUMNS else value


class Catalog:
    """With no path it lives in memory. Names are bytes, since file names need not be UTF-8."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._memory = None
        if path is None:
            self._memory = sqlite3.connect(":memory:", check_same_thread=False)
            self._memory.executescript(_SCHEMA)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            with self._lock:
                yield self._memory
            return
        assert self.path
        # A connection per use, so that a deleted or replaced file is noticed at once.
        address = f"{self.path.as_uri()}?mode=rw"
        try:
            with (
                self._lock,
                closing(sqlite3.connect(address, timeout=_BUSY_SECONDS, uri=True)) as connection,
            ):
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise StoreError(f"{self.path} was written by a newer ckptd; upgrade to use it")
                yield connection
        except (sqlite3.Error, ValueError, TypeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code in _DAMAGE or not os.path.lexists(self.path):
                raise CatalogLost(f"{self.path} is missing or damaged ({error})") from None
            number = _ERRNO_OF.get(code, errno.EIO)
            text = os.strerror(number) if code in _ERRNO_OF else str(error)
            raise OSError(number, text, str(self.path)) from None

    def as_bytes(self) -> bytes:
        with self._connected() as connection:
            return connection.serialize()

    def in_memory(self) -> "Catalog":
        """A scratch copy, for those who may not or must not write."""
        scratch = Catalog(None)
        assert scratch._memory
        with self._connected() as connection:
            connection.execute("SELECT count(*) FROM scopes")
            connection.backup(scratch._memory)
        return scratch

    def is_sound(self) -> bool:
        try:
            with self._connected() as connection:
                for table in ("outlines", "records"):
                    for (body,) in connection.execute(f"SELECT body FROM {table}"):
                        json.loads(body)
                for column in _JSON_COLUMNS:
                    self.column(column)
                return bool(connection.execute("PRAGMA quick_check").fetchone() == ("ok",))
        except CatalogLost:
            return False

    def freshness(self) -> dict[str, Freshness]:
        with self._connected() as connection:
            rows = connection.execute(f"SELECT name, {', '.join(Freshness._fields)} FROM scopes")
            return {os.fsdecode(name): Freshness(*rest) for name, *rest in rows}

    def column(self, column: str, scope: str | None = None) -> dict[str, Any]:
        """One of the JSON columns, by scope, wherever it is set."""
        query = f"SELECT name, {column} FROM scopes WHERE {column} != 'null'"
        with self._connected() as connection:
            if scope is None:
                rows = connection.execute(query)
            else:
                rows = connection.execute(f"{query} AND name = ?", (os.fsencode(scope),))
            return {os.fsdecode(name): json.loads(body) for name, body in rows}

    def has(self, scope: str, columns: Mapping[str, Any]) -> bool:
        """Whether committing these values would change nothing."""
        query = f"SELECT {', '.join(columns)} FROM scopes WHERE name = ?"
        with self._connected() as connection:
            row = connection.execute(query, (os.fsencode(scope),)).fetchone()
        return bool(row == tuple(_stored(*pair) for pair in columns.items()))

    def outlines(self, scope: str) -> Iterator[tuple[str, Any]]:
        with self._connected() as connection:
            query = "SELECT path, body FROM outlines WHERE scope = ?"
            for path, body in connection.execute(query, (os.fsencode(scope),)):
                yield os.fsdecode(path), json.loads(body)

    def records(self, scope: str, *, archived: bool = False) -> Iterator[Any]:
        return self._bodies("archived = ?", [(os.fsencode(scope), archived)])

    def archived_at(self, scope: str, paths: Iterable[str]) -> Iterator[Any]:
        keys = [(os.fsencode(scope), os.fsencode(path)) for path in paths]
        return self._bodies("archived = 1 AND path = ?", keys)

    def record(self, scope: str, record_id: str) -> Iterator[Any]:
        return self._bodies("id = ?", [(os.fsencode(scope), record_id)])

    def _bodies(self, condition: str, keys: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
        query = f"SELECT body FROM records WHERE scope = ? AND {condition}"
        with self._connected() as connection:
            for key in keys:
                yield from (json.loads(body) for (body,) in connection.execute(query, key))

    def commit(
        self,
        scope: str,
        columns: Mapping[str, Any],
        records: Iterable[tuple[str, Row | None]] = (),
        outlines: Iterable[tuple[str, Any]] = (),
        *,
        known: bool = False,
    ) -> None:
        """Change one scope in one transaction. A record or outline of None is deleted.

        `known` says that these are changes to a state that the catalog must still hold.
        """
        name = os.fsencode(scope)
        with self._connected() as connection:
            # EXTRA also syncs the journal's removal, which is the moment of commit.
            connection.execute("PRAGMA synchronous = EXTRA")
            with connection:
                run = connection.execute
                run("INSERT OR IGNORE INTO scopes (name) VALUES (?)", (name,))
                if (
                    known
                    and not run("SELECT state FROM scopes WHERE name = ?", (name,)).fetchone()[0]
                ):
                    raise CatalogLost(f"{self.path} was replaced while in use")
                for column, value in columns.items():
                    stored = _stored(column, value)
                    run(f"UPDATE scopes SET {column} = ? WHERE name = ?", (stored, name))
                for key, row in records:
                    if row is None:
                        run("DELETE FROM records WHERE scope = ? AND id = ?", (name, key))
                    else:
                        values = (
                            name,
                            key,
                            os.fsencode(row.path),
                            row.archived,
                            json.dumps(row.body),
                        )
                        run("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", values)
                for path, body in outlines:
                    where = (name, os.fsencode(path))
                    if body is None:
                        run("DELETE FROM outlines WHERE scope = ? AND path = ?", where)
                    else:
                        run("REPLACE INTO outlines VALUES (?, ?, ?)", (*where, json.dumps(body)))
