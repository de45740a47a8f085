"""Random schemas and records, decoded as fastavro does, and then damaged. With bounds checks:

NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) python -m tests.io.fuzz_avro ROUNDS [SEED]
"""

import io
import json
import random
import sys

import fastavro
import numpy as np
import pyarrow as pa

from delayed_ops.columns.names import Sought
from delayed_ops.io.formats import avro_encoder
from delayed_ops.io.formats.avro_decoder import Decoder, padded
from delayed_ops.io.writers import storable


def text(rng):
    return "".join(rng.choices("ab\0é😀", k=rng.choice([0, 1, 7, 8, 9, 70])))


LEAVES = {
    "boolean": lambda rng: rng.random() < 0.5,
    "int": lambda rng: rng.randrange(-(2**31), 2**31) >> rng.randrange(32),
    "long": lambda rng: rng.randrange(-(2**63), 2**63) >> rng.randrange(64),
    "float": lambda rng: rng.randrange(99) / 4,
    "double": lambda rng: rng.gauss(),
    "string": text,
    "null": lambda rng: None,
}


def random_type(rng, depth):
    """A schema, and a function that draws a value of it."""
    name = f"T{rng.getrandbits(48)}"
    kind = rng.choice([*LEAVES, "enum", *["array", "map", "record", "record"] * 2 * (depth < 3)])
    if kind in LEAVES:
        schema, draw = kind, LEAVES[kind]
    elif kind == "enum":
        schema, draw = {"type": kind, "name": name, "symbols": ["A", "B"]}, lambda r: r.choice("AB")
    elif kind == "record":
        schema, draw = random_record(rng, depth + 1)
    else:
        inner, item = random_type(rng, depth + 1)
        schema = {"type": kind, "items" if kind == "array" else "values": inner}

        def draw(rng):
            items = {f"{at}{text(rng)}": item(rng) for at in range(rng.choice([0, 1, 5]))}
            return items if kind == "map" else list(items.values())

    if kind == "null" or rng.random() < 0.5:
        return schema, draw
    return rng.sample(["null", schema], 2), lambda r: None if r.random() < 0.3 else draw(r)


def random_record(rng, depth):
    types = {f"f{at}": random_type(rng, depth) for at in range(rng.randint(1, 4))}
    fields = [{"name": name, "type": schema} for name, (schema, _) in types.items()]
    schema = {"type": "record", "name": f"R{rng.getrandbits(48)}", "fields": fields}
    return schema, lambda rng: {name: draw(rng) for name, (_, draw) in types.items()}


def decoded(decoder, messages):
    sizes = np.array([len(message) for message in messages])
    blocks = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum(), np.ones_like(sizes)])
    columns, verdicts = decoder.decode(padded(messages), blocks)
    table = pa.table(columns)
    table.validate(full=True)
    assert len(table) == np.count_nonzero(verdicts == 0)
    return table, verdicts


def one_round(rng):
    schema, draw = random_record(rng, 0)
    parsed, records, messages = fastavro.parse_schema(schema), [draw(rng) for _ in range(20)], []
    for record in records:
        fastavro.schemaless_writer(stream := io.BytesIO(), parsed, record)
        messages.append(stream.getvalue())
    kept = frozenset(rng.sample(list(records[0]), rng.randint(1, len(records[0]))))
    decoder = Decoder(json.dumps(schema), Sought(kept, frozenset(["f0"])))
    table, _ = decoded(decoder, messages)
    expected = [{name: record[name] for name in kept} for record in records]
    assert table.to_pylist(maps_as_pydicts="strict") == expected

    table = table.cast(pa.schema((field.name, storable(field.type)) for field in table.schema))
    ours = {"type": "record", "name": "R", "fields": avro_encoder.fields_for(table.schema, "R")}
    stream = io.BytesIO(avro_encoder.encode(table.to_batches()[0][3:], ours).data)
    parsed = fastavro.parse_schema(ours)
    assert [fastavro.schemaless_reader(stream, parsed) for _ in expected[3:]] == expected[3:]

    damaged = []
    for message in messages * 10:
        at = rng.randrange(len(message) + 1)
        noise = rng.choice([b"", b"\1", b"\xff" * rng.randrange(12), rng.randbytes(3)])
        damaged.append(message[:at] + noise + message[at + rng.choice([0, 1, 1, 999]) :])
    rng.shuffle(damaged)
    table, verdicts = decoded(decoder, messages + damaged)
    assert not verdicts[: len(messages)].any()


if __name__ == "__main__":
    rounds, seed = int(sys.argv[1]), sys.argv[2:]
    for number in range(rounds):
        one_round(random.Random(f"{seed}{number}"))
