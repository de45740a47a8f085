"""DuckDB, which parses our JSON and works out users' SQL. It is loaded on first use."""

import threading
from typing import Any

import pyarrow as pa

from delayed_ops.tables.arrays import whole

# No statement can open a file or a socket, load an extension, see Python's variables or undo this.
_SETTINGS: dict[str, Any] = {
    "threads": 1,  # Our callers have the threads.
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_this_thread = threading.local()


class SqlError(Exception):
    """DuckDB's complaint, without the statement."""


def query(statement: str, **columns: pa.Array) -> list[pa.Array]:
    """The result's columns. The statement finds `columns` in the table `t`."""
    import duckdb

    if not hasattr(_this_thread, "database"):
        _this_thread.database = duckdb.connect(config=_SETTINGS)
        _this_thread.database.sql("SET TimeZone = 'UTC'; SET lock_configuration = true")
    database = _this_thread.database
    database.register("t", pa.table(columns))
    try:
        return [whole(column) for column in database.sql(statement).to_arrow_table().columns]
    except duckdb.OutOfMemoryException as error:
        raise MemoryError(str(error)) from None
    except duckdb.Error as error:
        raise SqlError(str(error).partition("\n")[0]) from None
    finally:
        database.unregister("t")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
