"""From users' tables and Python values to the `Batch` that the core takes."""

from delayed_ops.columns.layout import Layout
from delayed_ops.columns.names import required_columns
from delayed_ops.columns.tables import conform, from_rows

__all__ = ["Layout", "conform", "from_rows", "required_columns"]
