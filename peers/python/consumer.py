"""Deletes the key of each changed row, with python-mysql-replication.

Its arguments are described in xtask/src/bench/peers/consumers.rs.
"""

import sys
from collections import deque
from queue import Queue
from threading import Thread

from pymysqlreplication import (  # type: ignore[import-untyped]
    BinLogStreamReader,
    row_event,
)
from redis import Connection

BATCH_LIMIT = 4096
BATCHES_IN_FLIGHT = 16
KEYS_A_COMMAND = 64
PREFIXES = {"t": "product:", "sbtest1": "sbtest:"}


def unlink(cache: Connection, changed: Queue[list[str]]) -> None:
    """Sends all that has arrived as one batch, while the reader decodes on.

    The replies to a batch are read only once it is the oldest of all in flight.
    """
    replies_due: deque[int] = deque()
    while True:
        keys = changed.get()
        while not changed.empty() and len(keys) < BATCH_LIMIT:
            keys += changed.get()
        starts = range(0, len(keys), KEYS_A_COMMAND)
        commands = [("UNLINK", *keys[at : at + KEYS_A_COMMAND]) for at in starts]
        cache.send_packed_command(cache.pack_commands(commands))  # type: ignore[no-untyped-call]
        replies_due.append(len(commands))
        if len(replies_due) == BATCHES_IN_FLIGHT:
            for _ in range(replies_due.popleft()):
                # It raises if the reply is an error.
                cache.read_response()


def main() -> None:
    mysql_port, redis_port, log_file, log_offset, _goal = sys.argv[1:]
    changed: Queue[list[str]] = Queue(BATCH_LIMIT)
    # No time limit, since the benchmark pauses this process.
    cache = Connection("127.0.0.1", int(redis_port), socket_timeout=None)  # type: ignore[no-untyped-call]
    Thread(target=unlink, args=(cache, changed), daemon=True).start()
    stream = BinLogStreamReader(
        {
            "host": "127.0.0.1",
            "port": int(mysql_port),
            "user": "peer",
            "password": "demo-password",
            "ssl_disabled": True,
        },
        server_id=3001,
        blocking=True,
        resume_stream=True,
        log_file=log_file,
        log_pos=int(log_offset),
        # Other events and tables are not decoded.
        only_events=[
            row_event.WriteRowsEvent,
            row_event.UpdateRowsEvent,
            row_event.DeleteRowsEvent,
        ],
        only_schemas=["bench"],
        only_tables=list(PREFIXES),
        # BinLogStreamReader's documentation gives both as faster.
        freeze_schema=True,
        enable_logging=False,
        # Columns get their names although the log has minimal metadata.
        use_column_name_cache=True,
    )
    for event in stream:
        prefix = PREFIXES[event.table]
        is_update = isinstance(event, row_event.UpdateRowsEvent)
        images = ("before_values", "after_values") if is_update else ("values",)
        ids = dict.fromkeys(row[image]["id"] for row in event.rows for image in images)
        changed.put([f"{prefix}{row_id}" for row_id in ids])


if __name__ == "__main__":
    main()
