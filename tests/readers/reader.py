"""Gets each key that it reads. Its loader says `loading`, and takes the next line for its result."""

import sys
from pathlib import Path

from unstale_cache import Cache

from redis import Redis


def load():
    print("loading", flush=True)
    line = input()
    if line == "fail":
        raise LookupError
    return None if line == "none" else line.encode()


cache = Cache(Redis.from_url(sys.argv[1]), Path(sys.argv[2]))
while key := sys.stdin.readline().strip():
    try:
        print((cache.get(key, load) or b"none").decode(), flush=True)
    except LookupError:
        print("failed", flush=True)
