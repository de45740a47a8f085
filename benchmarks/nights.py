"""A nightly job's folders after one night and after a year, each with a further night to resume."""

import contextlib
import io
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from delayed_ops.pipelines.cli import main

from benchmarks.commands import DELAYED_OPS
from benchmarks.shapes import START, Shape
from delayed_ops.records import TIMESTAMP
from delayed_ops.times import DAY

_EVENTS_A_NIGHT = 20_000


def night_after(nights: int, folder: Path, seed: int) -> list[str]:
    """Run that many nights, and give the command of the next."""
    rate = _EVENTS_A_NIGHT / 2 / 86_400
    shape = Shape(events=_EVENTS_A_NIGHT * (nights + 2), decisions_a_second=rate)
    tables = dict(zip(("decisions", "losses"), shape.tables(seed), strict=True))
    start = shape.options
    for night in range(nights + 1):
        for name, table in tables.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            first, last = (pa.scalar(START + day * DAY, TIMESTAMP) for day in (night, night + 1))
            is_tonight = (pc.field("event_time") >= first) & (pc.field("event_time") < last)
            pq.write_table(table.filter(is_tonight), folder / name / f"{night:03}.parquet")
        output = folder / f"run-{night:03}"
        call = ["replay", *(f"--{n}={folder / n}" for n in tables), *start, f"--output={output}"]
        if night < nights:
            with contextlib.redirect_stdout(io.StringIO()):
                assert main(call) == 0
        start = [f"--resume={output}"]
    return [*DELAYED_OPS, *call, "--overwrite"]
