"""Times the pages that read stored records, on a server with few sandboxes and on one with very many.

It writes made-up records to their databases, so both are scratch servers. Their requests alternate.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hullbox.bench.results import Measurement, SampleSizes, time_ms
from hullbox.bench.sandboxes.latency import echo
from hullbox.bench.server.scratch_server import scratch_server
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.config.layout import Layout
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.worker.storage.filesystem import Storage

_PAGES = {
    "list": ("List on E2B's route", "/v2/sandboxes"),
    "native-list": ("List on the native route", "/v1/sandboxes"),
    "list-by-name": ("List, sorted by name", "/v1/sandboxes?sort=name&order=asc"),
    "list-by-creation": ("List, sorted by creation", "/v1/sandboxes?sort=created"),
    "list-by-state": ("List, sorted by state", "/v1/sandboxes?sort=state"),
    "list-by-template": ("List, sorted by template", "/v1/sandboxes?sort=template"),
    "list-by-memory": ("List, sorted by memory", "/v1/sandboxes?sort=memory"),
    "list-running": ("List of the running sandboxes", "/v1/sandboxes?state=running"),
    "list-by-metadata": ("List of the one sandbox with some metadata", "/v2/sandboxes?metadata=owner%3Dbench"),
    "search": ("A search that finds one sandbox", "/v1/sandboxes?search={id}"),
    "timeline": ("A timeline", "/v1/sandboxes/{id}/timeline"),
    "events": ("A page of events", "/events/sandboxes"),
    "usage": ("The month's usage", "/v1/usage"),
}
# These tables have rows about a sandbox, whose id is in this column.
_ID_COLUMNS = {
    "sandboxes": "id",
    "events": "sandbox_id",
    "lifecycle_events": "sandbox_id",
    "timeline_entries": "sandbox_id",
    "meters": "id",
    "meter_spans": "meter_id",
}
_COPIES_PER_COMMIT = 5000


def measure_pages(target: Target, sizes: SampleSizes) -> Iterator[Measurement]:
    """Time each page with `most_stored` suspended sandboxes, against its time with `few_stored`."""
    assert target.settings
    with scratch_server(target.settings) as (small, _), scratch_server(target.settings) as (large, _):
        id_on_small = _store_sandboxes(small, sizes.few_stored)
        id_on_large = _store_sandboxes(large, sizes.most_stored)
        for name, (title, path) in _PAGES.items():
            measurement = Measurement(
                f"page-{name}",
                f"{title}, with {sizes.most_stored:,} stored",
                baseline_title=f"the same with {sizes.few_stored:,}",
            )
            for _ in range(sizes.rounds):
                measurement.samples.append(time_ms(large.call, "GET", path.format(id=id_on_large)))
                measurement.baseline.append(time_ms(small.call, "GET", path.format(id=id_on_small)))
            yield measurement


def _store_sandboxes(server: Target, count: int) -> str:
    """Suspend a sandbox that has run a command, copy its records until there are that many, and return its id."""
    assert server.settings
    layout = Layout(server.settings.data_dir)
    model = server.create(metadata={"owner": "bench"})
    echo(model)
    model.pause(**server.sdk_options)
    suspended = Storage(layout).suspended
    copy_ids = sorted(new_sandbox_id() for _ in range(count - 1))  # Indexes grow fastest in their own order.
    for copy_id in copy_ids:
        (suspended / copy_id).mkdir()  # This stands in for its snapshot.
    _copy_rows(layout.database, model.sandbox_id, copy_ids)
    return str(model.sandbox_id)


def _copy_rows(path: Path, model_id: str, copy_ids: list[str]) -> None:
    """Have SQLite copy every row about the model for each id, which is far quicker than storing each sandbox."""
    with closing(sqlite3.connect(path, timeout=TIMEOUT_SECONDS)) as database:
        database.execute("PRAGMA synchronous=OFF")
        statements = []
        for table, id_column in _ID_COLUMNS.items():
            names = database.execute("SELECT name FROM pragma_table_info(?)", [table])
            # Any other `id` is one that the table counts up.
            columns = ", ".join(f'"{name}"' for (name,) in names if name not in ("id", id_column))
            model = f"SELECT {columns} FROM {table} WHERE {id_column} = ?"
            database.execute(f"CREATE TEMP TABLE model_{table} AS {model}", [model_id])
            copies = f"SELECT ids.value, model.* FROM json_each(?) ids CROSS JOIN model_{table} model"
            statements.append(f"INSERT INTO {table} ({id_column}, {columns}) {copies}")
        # Each copy is indexed as if it had other metadata than all the rest.
        labels = "SELECT value, hex(randomblob(16)), 'owner=' || value FROM json_each(?)"
        statements.append(f"INSERT INTO sandbox_labels (sandbox_id, digest, search_text) {labels}")
        for start in range(0, len(copy_ids), _COPIES_PER_COMMIT):
            with database:
                for statement in statements:
                    database.execute(statement, [json.dumps(copy_ids[start : start + _COPIES_PER_COMMIT])])
