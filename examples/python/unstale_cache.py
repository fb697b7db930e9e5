"""Reads through Redis with unstale's leases. Copy this file and the two scripts of client/lua."""

import random
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from redis import Redis

MAGIC = b"\xffus1"
LEASE_MS = 5_000
NOT_FOUND_MS = 10_000


class Cache:
    def __init__(self, redis: Redis, scripts: Path, ttl_ms: int = 600_000) -> None:
        """The client must return bytes, as it does by default."""
        self._redis = redis
        self._ttl_ms = ttl_ms
        self._lease = redis.register_script((scripts / "lease.lua").read_text())
        self._fill = redis.register_script((scripts / "fill.lua").read_text())

    def get(self, key: str, load: Callable[[], bytes | None]) -> bytes | None:
        """The key's value, from the cache or else from `load`, which gives None if there is none."""
        entry = self._redis.get(key)
        if isinstance(entry, bytes) and not _needs_lease(entry):
            return _value(entry)
        token = secrets.token_hex(8).encode()
        give_up_at = time.monotonic() + 2 * LEASE_MS / 1000
        while time.monotonic() < give_up_at:
            leased: bytes = self._lease([key], [token, LEASE_MS])
            if _kind(leased).isupper() and leased[31:47] == token:
                return self._load(key, token, load)
            if _kind(leased) != b"L":
                return _value(leased)
            time.sleep(0.01)
        return load()

    def _load(
        self, key: str, token: bytes, load: Callable[[], bytes | None]
    ) -> bytes | None:
        try:
            value = load()
        except BaseException:
            self._fill([key], [token])
            raise
        kind, longest = ("n", NOT_FOUND_MS) if value is None else ("v", self._ttl_ms)
        ttl_ms = max(1, int(longest * random.uniform(0.8, 1)))
        self._fill([key], [token, kind, ttl_ms, ttl_ms * 4 // 5, value or b""])
        return value


def _kind(entry: bytes) -> bytes:
    """Empty for a plain value, which has no header."""
    return entry[4:5] if entry.startswith(MAGIC) else b""


def _needs_lease(entry: bytes) -> bool:
    kind = _kind(entry)
    return kind == b"L" or (kind != b"" and int(entry[18:31]) <= time.time() * 1000)


def _value(entry: bytes) -> bytes | None:
    start = {b"": 0, b"v": 31, b"V": 47}.get(_kind(entry))
    return None if start is None else entry[start:]
