"""Each recipe of docs/inputs.md, on a log of one success and one failure in that form."""

import gzip
import json
import re
import shlex
from pathlib import Path

import pytest
from delayed_ops.pipelines.cli import main

from delayed_ops.io.outputs import read_output

DOC = (Path(__file__).parents[2] / "docs/inputs.md").read_text()
RECIPES = dict(re.findall(r"^\*\*(\w+).*?```\n(.*?)```", DOC, re.DOTALL | re.MULTILINE))
SECONDS, AT, LATER = 1_772_355_600, "2026-03-01T09:00:00Z", "2026-03-01T09:01:00Z"
SERVED = f"decision_id,event_time,arm\nr1,{AT},red\nr2,{AT},blue\n"
CLICKS = f"decision_id,event_time\nr1,{LATER}\n"


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def ga4(name, user, delay=0, **params):
    pairs = [{"key": key, "value": {"string_value": value}} for key, value in params.items()]
    time = str((SECONDS + delay) * 10**6)
    return {
        "event_name": name,
        "user_pseudo_id": user,
        "event_timestamp": time,
        "event_params": pairs,
    }


LOGS = {
    "Clicks": {"served.csv": SERVED, "clicks.csv": CLICKS},
    "One": {
        "events/all.csv": "event_name,request_id,timestamp,variation,experiment,price,quantity\n"
        f"exposure,r1,{AT},red,home,,\nexposure,r2,{AT},blue,home,,\nview,r2,{AT},,,-,\n"
        f"purchase,r1,{LATER},,,0.5,2\n"
    },
    "BigQuery": {
        "ga4/events-000000000000": lines(
            *[ga4("page_view", "r2")] * 30,
            ga4("experiment_viewed", "r1", page="/", variation_id="red"),
            ga4("experiment_viewed", "r2", variation_id="blue"),
            ga4("purchase", "r1", 60),
        )
    },
    "Snowflake": {
        "unload/exposures/data_0_0_0.csv.gz": "DECISION_ID,CREATED_AT,PROPERTIES,PROBABILITY\n"
        'r1,2026-03-01 01:00:00.000,"{\n  ""variant"": ""red""\n}",\\\\N\n'
        'r2,2026-03-01 01:00:00.000,"{""variant"":""blue""}",0.5\n',
        "unload/orders/data_0_0_0.csv.gz": "DECISION_ID,CREATED_AT\n"
        "r1,2026-03-01 01:01:00.000 -0800\n",
    },
    "Spark": {
        "served/placement=home/dt=2026-03-01/part-0.csv": SERVED,
        "served/placement=home/dt=2026-02-28/part-0.csv": SERVED.replace("\nr", "\nold"),
        "clicks/dt=2026-03-01/part-0.csv": CLICKS,
    },
    "Kafka": {
        "topics/served/partition=0/served+0+0000000000.json": lines(
            *(
                {"schema": {}, "payload": {"request_id": id, "ts": SECONDS * 1000, "item": item}}
                for id, item in (("r1", "red"), ("r2", "blue"))
            )
        ),
        "topics/shop.orders/partition=0/shop.orders+0+0000000000.json": lines(
            {"op": "d", "ts_ms": SECONDS * 1000, "after": None},
            {"op": "c", "ts_ms": SECONDS * 1000 + 9, "after": {"request_id": "r1"}},
        ),
    },
}


@pytest.mark.parametrize("name", sorted(RECIPES.keys() | LOGS.keys()))
def test_recipe(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path, text in LOGS[name].items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes((gzip.compress if path.endswith(".gz") else bytes)(text.encode()))
    options = shlex.split(RECIPES[name].replace("\\\n", "").replace("s3://lake/", ""))
    assert not main(["replay", *options, "--window=10m", "--until=2026-03-02", "--output=out"])
    slots = read_output("out", "slots", ["decision_id", "arm", "value"]).to_pylist()
    assert sorted(tuple(slot.values()) for slot in slots) == [("r1", "red", 1), ("r2", "blue", 0)]
