"""A team's nightly job: files land in two folders, and each night resumes the night before."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from delayed_ops.io.history import history
from tests import compare
from tests.logs import decision, loss, table
from tests.running import replay

HOUR, DAY = 3600, 86_400
CLICKS = ["--window=1h", "--publish-every=1h"]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flags_of(config):
    written = {name: value for name, value in config.to_json().items() if value != []}
    if not written.pop("clip"):
        del written["range"]
    flags = []
    for name, value in written.items():
        if name == "params":
            flags += [f"--param={key}={json.dumps(param)}" for key, param in value.items()]
        elif value is not None:
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            flags.append(f"--{name.replace('_', '-')}={text}")
    return flags


def counting(folder, record):
    """The rows of the folder and of the runs behind it that no later run has replaced."""
    rows = []
    for run in history(folder).runs:
        for part in map(pq.read_table, run.paths(record)):
            kept = part.filter(pa.array(run.counting(record, part), pa.bool_())).to_pylist()
            is_newest = run.folder == str(folder)
            rows += [row for row in kept if is_newest or not row.get("final")]
    return rows


def day_of_clicks(day, learner="shop", every=300):
    """Decisions all day. Arm b is clicked three times in four and arm a once, a minute later."""
    served, clicks = [], []
    for n in range(DAY // every):
        name, time, arm = f"{learner}-{day}-{n}", day * DAY + n * every, "ab"[n % 2]
        served.append(decision(name, time, arm, learner))
        if (n // 2 % 4 == 0) == (arm == "a"):
            clicks.append(loss(name, time + 60, 1.0, learner, "reward"))
    return served, clicks


class Nights:
    def __init__(self, folder, flags=CLICKS):
        self.folder, self.flags, self.runs, self._long_runs = folder, flags, [], 0
        self.files = {"decisions": {}, "losses": {}}

    def path(self, kind, name):
        return self.folder / kind / f"{name}.parquet"

    def land(self, kind, name, rows):
        if rows:
            self.path(kind, name).parent.mkdir(exist_ok=True, parents=True)
            pq.write_table(table(rows, kind), self.path(kind, name))
            self.files[kind][name] = rows

    def land_day(self, day, **more):
        for kind, rows in zip(self.files, day_of_clicks(day, **more), strict=True):
            self.land(kind, f"{day}{more.get('learner', '')}", rows)

    def remove(self, kind, name):
        self.path(kind, name).unlink()
        return self.files[kind].pop(name)

    def inputs(self):
        return [f"--{kind}={self.folder / kind}" for kind in self.files if self.files[kind]]

    def run(self, *flags, status=(0,), inputs=None):
        """Return the summary."""
        out = self.folder / "runs" / str(len(self.runs))
        start = [f"--resume={self.runs[-1]}"] if self.runs else self.flags
        given = self.inputs() if inputs is None else inputs
        assert replay(*given, *start, *flags, f"--output={out}") in status
        self.runs.append(out)
        return summary_of(out)

    def long_run(self, *flags):
        self._long_runs += 1
        out = self.folder / f"long-{self._long_runs}"
        assert replay(*self.inputs(), *self.flags, *flags, f"--output={out}") in (0, 3)
        return out

    def assert_as(self, long_run):
        compare.assert_same_slots(counting(self.runs[-1], "slots"), counting(long_run, "slots"))
        policies = [counting(folder, "policies") for folder in (self.runs[-1], long_run)]
        compare.assert_same_policies(*policies)
