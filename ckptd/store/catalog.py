"""The SQLite catalog: rows of JSON, by scope. It is a cache of the files, and can be rebuilt."""

import errno
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ckptd.discovery.scan import stamp_of
from ckptd.errors import CatalogLost, StoreError

T = TypeVar("T")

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

    def needs_pass(self, key: str, now: float, also_unfinished: bool) -> bool:
        is_due = self.due is not None and self.due <= now
        return self.settled != key or is_due or bool(also_unfinished and self.unfinished)


class Row(NamedTuple):
    path: str
    archived: bool
    body: Any


def _stored(column: str, value: Any) -> Any:
    return json.dumps(value) if column in _JSON_COLUMNS else value


def _decoded(bodies: Iterable[str]) -> list[Any]:
    """In one call, which is several times quicker than one for each row."""
    found: list[Any] = json.loads(f"[{','.join(bodies)}]")
    return found


def _explained(error: Exception, path: Path) -> Exception:
    full_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
    code, was_replaced = full_code & 0xFF, full_code == sqlite3.SQLITE_READONLY_DBMOVED
    if code in _DAMAGE or was_replaced or not os.path.lexists(path):
        return CatalogLost(f"{path} is missing or damaged ({error})")
    number = _ERRNO_OF.get(code, errno.EIO)
    return OSError(number, os.strerror(number) if code in _ERRNO_OF else str(error), str(path))


class Catalog:
    """With no path it lives in memory. Names are bytes, since file names need not be UTF-8.

    The columns of all scopes are remembered until another process commits, so that work on one run
    does not read the rows of the others again.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._close: Callable[[], object] = lambda: None
        self._stamp: object = None
        self._version = 0
        self._columns: dict[str, dict[str, Any]] = {}
        self._derived: dict[str, dict[object, Any]] = {}
        if path is None:
            self._open(":memory:").executescript(_SCHEMA)

    def close(self) -> None:
        """An open file would keep its disk from being unmounted. The next use opens it again."""
        with self._lock:
            self._close()
            self._connection = self._stamp = None

    def _open(self, address: str) -> sqlite3.Connection:
        self.close()
        connection = sqlite3.connect(
            address, timeout=_BUSY_SECONDS, uri=True, check_same_thread=False, isolation_level=None
        )
        self._connection, self._close = connection, weakref.finalize(self, connection.close)
        self._version = 0
        # EXTRA also syncs the journal's removal, which is the moment of commit.
        connection.execute("PRAGMA synchronous = EXTRA")
        return connection

    def _stamp_now(self) -> object:
        """A file that was deleted, replaced or written over has to be opened again."""
        with suppress(OSError):
            return self.path and stamp_of(self.path.stat())
        return None

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """Reads within it share one lock on the file. It holds up writers, so keep it short."""
        with self._lock:
            if self._connection and self._connection.in_transaction:
                yield self._connection
                return
            try:
                connection = self._begin(writes)
                with connection:
                    yield connection
                self._stamp = self._stamp_now() if writes else self._stamp
            except BaseException as error:
                self._stamp, self._version = None, 0
                if self._connection and self._connection.in_transaction:
                    self._connection.rollback()
                if self.path and isinstance(error, sqlite3.Error | ValueError | TypeError):
                    raise _explained(error, self.path) from None
                raise

    def _begin(self, writes: bool) -> sqlite3.Connection:
        if self.path and ((stamp := self._stamp_now()) is None or stamp != self._stamp):
            self._open(f"{self.path.as_uri()}?mode=rw")
            self._stamp = stamp
        assert self._connection
        run = self._connection.execute
        run("BEGIN IMMEDIATE" if writes else "BEGIN")
        if run("PRAGMA user_version").fetchone()[0] > VERSION:
            raise StoreError(f"{self.path} was written by a newer ckptd; upgrade to use it")
        if (version := run("PRAGMA data_version").fetchone()[0]) != self._version:
            self._version, self._columns, self._derived = version, {}, {}
        return self._connection

    def as_bytes(self) -> bytes:
        with self.transaction() as connection:
            return connection.serialize()

    def in_memory(self) -> "Catalog":
        """A scratch copy, for those who may not or must not write."""
        scratch = Catalog(None)
        assert scratch._connection
        with self.transaction() as connection:
            connection.execute("SELECT count(*) FROM scopes")
            connection.backup(scratch._connection)
        return scratch

    def is_sound(self) -> bool:
        self._stamp = None
        try:
            with self.transaction() as connection:
                for table in ("outlines", "records"):
                    for (body,) in connection.execute(f"SELECT body FROM {table}"):
                        json.loads(body)
                for column in _JSON_COLUMNS:
                    self.column(column)
                return bool(connection.execute("PRAGMA quick_check").fetchone() == ("ok",))
        except CatalogLost:
            return False

    def freshness(self) -> dict[str, Freshness]:
        with self.transaction() as connection:
            rows = connection.execute(f"SELECT name, {', '.join(Freshness._fields)} FROM scopes")
            return {os.fsdecode(name): Freshness(*rest) for name, *rest in rows}

    def column(self, column: str) -> dict[str, Any]:
        """One of the JSON columns, by scope, wherever it is set."""
        with self.transaction() as connection:
            if column not in self._columns:
                query = f"SELECT name, {column} FROM scopes WHERE {column} != 'null'"
                rows = connection.execute(query)
                self._columns[column] = {os.fsdecode(name): json.loads(body) for name, body in rows}
            return self._columns[column].copy()

    def derived(self, column: str, make: Callable[[dict[str, Any]], T]) -> T:
        """`make(self.column(column))`, which is made again only when the column has changed."""
        with self.transaction():
            if make not in (known := self._derived.setdefault(column, {})):
                known[make] = make(self.column(column))
            made: T = known[make]
            return made

    def value(self, column: str, scope: str) -> Any:
        with self.transaction() as connection:
            query = f"SELECT {column} FROM scopes WHERE name = ?"
            row = connection.execute(query, (os.fsencode(scope),)).fetchone()
            return json.loads(row[0]) if row and row[0] else None

    def _remember(self, column: str, scope: str, stored: str) -> None:
        known, value = self._columns.get(column), json.loads(stored)
        if known is not None and known.get(scope) != value:
            self._derived.pop(column, None)
            known[scope] = value
            if value is None:
                del known[scope]

    def _has(self, scope: str, columns: Mapping[str, Any]) -> bool:
        """Whether committing these values would change nothing."""
        query = f"SELECT {', '.join(['name', *columns])} FROM scopes WHERE name = ?"
        with self.transaction() as connection:
            row = connection.execute(query, (os.fsencode(scope),)).fetchone()
        return bool(row and row[1:] == tuple(_stored(*pair) for pair in columns.items()))

    def outlines(self, scope: str) -> list[tuple[str, Any]]:
        with self.transaction() as connection:
            query = "SELECT path, body FROM outlines WHERE scope = ?"
            rows = connection.execute(query, (os.fsencode(scope),)).fetchall()
            paths = (os.fsdecode(path) for path, _ in rows)
            return list(zip(paths, _decoded(body for _, body in rows), strict=True))

    def records(self, scope: str, *, archived: bool = False) -> list[Any]:
        return self._bodies("archived = ?", [(os.fsencode(scope), archived)])

    def archived_trash(self, scope: str) -> list[Any]:
        """And perhaps a few other records, which do no harm."""
        return self._bodies(
            """archived = 1 AND instr(body, '"trashed":')""", [(os.fsencode(scope),)]
        )

    def archived_at(self, scope: str, paths: Iterable[str]) -> list[Any]:
        keys = [(os.fsencode(scope), os.fsencode(path)) for path in paths]
        return self._bodies("archived = 1 AND path = ?", keys) if keys else []

    def record(self, scope: str, record_id: str) -> list[Any]:
        return self._bodies("id = ?", [(os.fsencode(scope), record_id)])

    def _bodies(self, condition: str, keys: Iterable[tuple[Any, ...]]) -> list[Any]:
        query = f"SELECT body FROM records WHERE scope = ? AND {condition}"
        with self.transaction() as connection:
            return _decoded(body for key in keys for (body,) in connection.execute(query, key))

    def commit(
        self,
        scope: str,
        columns: Mapping[str, Any],
        records: Sequence[tuple[str, Row | None]] = (),
        outlines: Sequence[tuple[str, Any]] = (),
        *,
        known: bool = False,
    ) -> None:
        """Change one scope in one transaction. A record or outline of None is deleted.

        `known` says that these are changes to a state that the catalog must still hold.
        """
        if not records and not outlines and self._has(scope, columns):
            return
        name = os.fsencode(scope)
        with self.transaction(writes=True) as connection:
            run = connection.execute
            if known and self.value("state", scope) is None:
                raise CatalogLost(f"{self.path} was replaced while in use")
            run("INSERT OR IGNORE INTO scopes (name) VALUES (?)", (name,))
            for column, value in columns.items():
                stored = _stored(column, value)
                run(f"UPDATE scopes SET {column} = ? WHERE name = ?", (stored, name))
                if column in _JSON_COLUMNS:
                    self._remember(column, scope, stored)
            for key, row in records:
                if row is None:
                    run("DELETE FROM records WHERE scope = ? AND id = ?", (name, key))
                else:
                    values = name, key, os.fsencode(row.path), row.archived, json.dumps(row.body)
                    run("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", values)
            for path, body in outlines:
                where = (name, os.fsencode(path))
                if body is None:
                    run("DELETE FROM outlines WHERE scope = ? AND path = ?", where)
                else:
                    run("REPLACE INTO outlines VALUES (?, ?, ?)", (*where, json.dumps(body)))
