"""What conditions, expressions and broken lines cost a replay, and what messages cost to decode.

Run it with `python -m benchmarks.reading`. The exit status is 1 if a target is missed.
"""

import argparse
import io
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import fastavro
import polars as pl

from benchmarks.commands import costs_of, replay
from benchmarks.targets import BASE, CONFIG, TINY, Bench, Row
from delayed_ops.io.messages import MessageDecoder, message_format
from delayed_ops.records import avro_schema

# They drop about a tenth of the rows, and work on every row of both inputs.
SQL = [
    "--decisions-where=learner_id NOT LIKE '%7' AND probability > 0",
    "--losses-where=learner_id NOT LIKE '%7'",
    "--field=arm=upper(arm)",
    "--field=losses.loss=CASE WHEN loss > 0.5 THEN loss * 0.9 ELSE 0.1 END",
]
MESSAGES_A_CALL = 50_000


def conditions_and_broken_lines(bench: Bench) -> Iterator[Row]:
    """Each rate is less the time of a replay of 100 events without SQL."""
    for extension in ("avro", "parquet", "csv", "jsonl"):
        shape, tiny = replace(BASE, extension=extension), replace(TINY, extension=extension)
        folder, events = bench.log(shape)
        others = {"with conditions and expressions": ([*replay(shape, folder), *SQL], 0.5)}
        if extension in ("csv", "jsonl"):
            broken = replace(shape, broken_every=1000)
            others["one line in 1,000 broken"] = replay(broken, bench.log(broken)[0]), 0.8
        commands = [replay(tiny, bench.log(tiny)[0]), replay(shape, folder)]
        idle, *costs = costs_of(commands + [call for call, _ in others.values()], bench.repeats)
        plain, *rates = (events / (cost.seconds - idle.seconds) for cost in costs)
        for (what, (_, least)), rate in zip(others.items(), rates, strict=True):
            figures = f"{rate:,.0f}/s", f"plain, {plain:,.0f}/s", f"{rate / plain:.2f}×"
            yield Row(f"{extension}, {what}", *figures, f"≥ {least}×", rate >= least * plain)


def messages(bench: Bench) -> Iterator[Row]:
    """Decisions a second of CPU time."""
    table, _ = replace(BASE, events=2 * MESSAGES_A_CALL).tables(bench.seed)
    schema, avro = fastavro.parse_schema(avro_schema("decisions")), []
    for row in table.to_pylist():
        fastavro.schemaless_writer(stream := io.BytesIO(), schema, row)
        avro.append(stream.getvalue())
    for name, data in {
        "json": pl.DataFrame(table).write_ndjson().encode().splitlines(),
        "avro": avro,
        "confluent": [b"\0\0\0\0\1" + message for message in avro],
    }.items():
        decoder = MessageDecoder(message_format(name, None, "decisions"), "decision", CONFIG)

        def seconds(decoder: MessageDecoder = decoder, data: list[bytes] = data) -> float:
            start = time.process_time()
            assert decoder.decode(data).table["arm"].null_count == 0
            return time.process_time() - start

        seconds()  # loads the libraries
        rate = len(data) / bench.median(seconds)
        yield Row(f"decoding {name} messages", f"{rate:,.0f}/s", "", "", "≥ 500,000/s", rate >= 5e5)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=5, help="the median counts (5)")
    args, all_met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.seed, args.repeats)
        for row in (row for rows in (messages, conditions_and_broken_lines) for row in rows(bench)):
            print(f"| {' | '.join(row[:-1])} | {'met' if row.met else '**missed**'} |", flush=True)
            all_met &= bool(row.met)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
