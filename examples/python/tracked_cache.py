"""Tracked reads, which need no rule. Copy this file and the folder client/lua."""

import random
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from redis import Redis, RedisCluster

LEASE_MS = 5_000
MAX_LAG_MS = 2_000
NOT_FOUND_MS = 10_000
ANSWER_WAIT_SECONDS = 0.25

Word = bytes | str | int
Loader = Callable[["Reads"], bytes | None]


class TrackedCache:
    def __init__(
        self,
        redis: Redis | RedisCluster,
        scripts: Path,
        ttl_ms: int = 600_000,
        name: str = "unstale",
    ) -> None:
        """`name` is the daemon's. The client must return bytes, as it does by default."""
        self.ttl_ms = ttl_ms
        self.name = name
        self.register = name + ":{readers}"
        self._redis = redis
        self._is_cluster = isinstance(redis, RedisCluster)
        self._scripts = {
            path.stem: redis.register_script(path.read_text())
            for path in (scripts / "tracked").glob("*.lua")
        }
        self._trusted_until = 0.0

    def run(self, script: str, keys: Sequence[Word], *arguments: Word) -> list[bytes]:
        return list(self._scripts[script](keys, arguments))  # type: ignore[arg-type]

    def sync(self, seconds: float = 1) -> bool:
        """Call it after a commit. Later reads show that commit, unless this returns False."""
        give_up_at = time.monotonic() + seconds
        state, ticket = b"wait", b""
        while state == b"wait" and time.monotonic() < give_up_at:
            time.sleep(0.001 if ticket else 0)
            state, ticket = self.run("sync", [self.register], self.name, ticket)
        return state == b"done"

    def get(self, key: str, load: Loader, outer: "Reads | None" = None) -> bytes | None:
        """The key's value, from the cache or else from `load`, which gives None if there is none.

        Within another loader, pass that loader's `Reads` as `outer`.
        """
        outer = outer or Reads(self, None)
        caller = secrets.token_hex(8)
        give_up_at = time.monotonic() + 2 * LEASE_MS / 1000
        rejected = b""
        while self._is_trusted() and time.monotonic() < give_up_at:
            state, kind, stored, ticket, *rest = self._entry(
                key, "read", caller, LEASE_MS, self.ttl_ms // 5, 1, rejected
            )
            old, old_stamps = stored if kind == b"v" else None, rest[2:]
            if state == b"wait":
                time.sleep(0.01)
            elif not self._may_hold(old_stamps):
                rejected = rest[1]
            elif state == b"hit":
                outer.add(old_stamps)
                return old
            else:
                try:
                    return self._load(key, ticket, load, outer)
                except Exception:
                    if state != b"refresh":
                        raise
                    outer.add(old_stamps)
                    return old
        return load(outer)

    def _load(
        self, key: str, ticket: bytes, load: Loader, outer: "Reads"
    ) -> bytes | None:
        reads = Reads(self, [])
        try:
            value = load(reads)
            if reads.stamps is not None and self._may_hold(reads.stamps):
                longest = NOT_FOUND_MS if value is None else self.ttl_ms
                ttl_ms = max(1, int(longest * random.uniform(0.8, 1)))
                kind = "n" if value is None else "v"
                stamps = reads.stamps
                self._entry(key, "fill", ticket, kind, value or b"", ttl_ms, *stamps)
                ticket = b""
            return value
        finally:
            outer.add(reads.stamps)
            if ticket:
                self._entry(key, "release", ticket)

    def _entry(self, key: str, operation: str, *arguments: Word) -> list[bytes]:
        cluster = int(self._is_cluster)
        return self.run("entry", [key], operation, self.name, cluster, *arguments)

    def _may_hold(self, stamps: list[bytes]) -> bool:
        """Outside a Cluster, the script checks the stamps."""
        pairs = zip(stamps[::2], stamps[1::2], strict=True)
        holding = (self._redis.get(stamp) == token for stamp, token in pairs)
        return not self._is_cluster or all(holding)

    def _is_trusted(self) -> bool:
        now = time.monotonic()
        if now < self._trusted_until:
            return True
        state, millis = self.run("trust", [self.register], MAX_LAG_MS)
        if state == b"trusted":
            self._trusted_until = now + int(millis) / 1000
        return state == b"trusted"


class Reads:
    """What one load has read. Its stamps are None once the result can't be cached."""

    def __init__(self, cache: TrackedCache, stamps: list[bytes] | None) -> None:
        self._cache = cache
        self.stamps = stamps

    def add(self, more: list[bytes] | None) -> None:
        known = self.stamps
        self.stamps = None if known is None or more is None else known + more

    def select(self, server: str, database: str, sql: str, *parameters: object) -> None:
        """Call it before each SELECT, on a connection in autocommit mode.

        `server` and `database` are what tracked/server.sql gives on that connection.
        The SQL has a `?` for each parameter.
        """
        cache, void_token = self._cache, b""
        values = [_typed(value) for value in parameters]
        give_up_at = time.monotonic() + ANSWER_WAIT_SECONDS
        while self.stamps is not None and time.monotonic() < give_up_at:
            query = [cache.name, server, database, sql]
            state, *answer = cache.run(
                "query", [cache.register], *query, void_token, *values
            )
            if state == b"refused":
                break
            if state == b"pending":
                time.sleep(0.002)
                continue
            token, *keys = answer
            random_text = secrets.token_hex(8)
            taken = cache.run("stamp", keys, token, random_text, cache.ttl_ms, 0)
            if taken[0] == b"taken":
                self.add(taken[2:])
                return
            void_token = token
        self.stamps = None


def _typed(value: object) -> bytes:
    if isinstance(value, int):
        return b"i%d" % value
    if isinstance(value, str):
        return b"s" + value.encode()
    return b"b" + value if isinstance(value, bytes) else b"?"
