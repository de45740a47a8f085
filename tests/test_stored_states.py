"""States that released versions wrote. They must open in every later one, and never be rewritten.

Each folder of `stored/` has the settings, the rows that came before and after the state was
written, and the state: as a folder, and as the Beam state of one key group and of the cut tracker.
`python -m tests.test_stored_states` adds the folders of a new format version.
"""

import base64
import json
from pathlib import Path

import pytest

from delayed_ops import Config, Engine
from delayed_ops.errors import StateError
from delayed_ops.state import codec
from delayed_ops.transforms import messages
from delayed_ops.transforms.cut_tracker import TrackCut
from delayed_ops.transforms.plan import END_OF_INPUT
from tests import compare
from tests.key_driver import Cell, KeyDriver
from tests.logs import SECOND, START, Log, random_log, table

STORED = Path(__file__).parent / "stored"
SAMPLES = sorted(STORED.iterdir())
CUT, END = START + 30 * SECOND, START + 200 * SECOND


def as_tables(rows):
    def timed(row):
        return row | {"event_time": compare.moment(row["event_time"])}

    return [table(list(map(timed, rows[name])), name) for name in ("decisions", "losses")]


def journals(driver):
    return dict(zip(("journal", "second_journal"), driver.states[2:], strict=True))


class Sample:
    def __init__(self, folder):
        vars(self).update(json.loads((folder / "sample.json").read_bytes()))
        self.config = Config(**self.settings)

    def slots_after_the_cut(self):
        """From the naive model, with any learner in place: slots do not depend on which."""
        params = {"eta": 0.1, "delta1": 1, "delta2": 0}
        if not self.config.family.has_arms:
            params = {"eta": 0.1, "delta": 0.1} | self.config.params
        learner = {"learner": "dexp3" if self.config.family.has_arms else "dbgd", "params": params}
        rows = (self.before[name] + self.after[name] for name in ("decisions", "losses"))
        slots = Log(Config(**self.settings | learner), *rows).replayed(END).slots
        return [slot for slot in slots if slot["event_time"] > CUT]


def test_the_current_format_has_samples():
    assert any(folder.name.startswith(f"v{codec.FORMAT_VERSION}-") for folder in SAMPLES)


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_a_stored_folder_goes_on(folder):
    sample, engine = Sample(folder), Engine.load(folder)
    if folder.name == "v1-adaptive-dexp3":  # Its rule has changed: see the test of what it learned.
        assert engine.policies()["arms"].to_pylist() == [row["arms"] for row in sample.policies]
    else:
        compare.assert_same_policies(engine.policies(), sample.policies)
    step = engine.advance(*as_tables(sample.after), until=compare.moment(END))
    compare.assert_same_slots(step.slots, sample.slots_after_the_cut())


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda folder: folder.name)
def test_stored_beam_state_goes_on(folder):
    sample = Sample(folder)
    driver, stored = KeyDriver(sample.config), sample.beam
    driver.cell.items, driver.inbox.items, tracker = (
        list(map(base64.b64decode, stored[name])) for name in ("header", "inbox", "tracker")
    )
    for name, bag in journals(driver).items():
        bag.items = [(step, base64.b64decode(blob)) for step, blob in stored.get(name, ())]
    outputs = driver.deliver(driver.packed(*as_tables(sample.after), END), END + 60 * SECOND)
    slots = [row for output in outputs for slots in output.slots for row in slots.to_pylist()]
    compare.assert_same_slots(slots, sample.slots_after_the_cut())

    cell = Cell()
    cell.write(*tracker)
    (_, last_word), _ = TrackCut(driver.plan).announce(END_OF_INPUT, cell, driver)
    assert codec.header_of(last_word)["cut"] == CUT


def test_a_later_format_is_refused_by_its_version(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(codec, "FORMAT_VERSION", 99)
        Engine(Config()).save(tmp_path)
    with pytest.raises(StateError, match="format version 99"):
        Engine.load(tmp_path)


def write_sample(name, log):
    def between(start, end):
        return {
            kind: [row for row in compare.plain(rows) if start < row["event_time"] <= end]
            for kind, rows in (("decisions", log.decisions), ("losses", log.losses))
        }

    ahead = CUT + 5 * SECOND  # so that some rows wait past the cut
    folder, engine = STORED / f"v{codec.FORMAT_VERSION}-{name}", Engine(log.config)
    folder.mkdir()
    engine.advance(*as_tables(between(0, ahead)), until=compare.moment(CUT))
    engine.save(folder)

    driver, tracker = KeyDriver(log.config), Cell()
    for start, end in ((0, CUT - 10 * SECOND), (CUT - 10 * SECOND, CUT)):
        driver.deliver(driver.packed(*as_tables(between(start, end)), end), end + SECOND)
    driver.deliver(driver.packed(*as_tables(between(CUT, ahead)), CUT), 0)
    list(TrackCut(driver.plan).process(messages.latest_losses([CUT]), tracker, driver))
    assert driver.inbox.items and any(bag.items for bag in journals(driver).values())

    def text(blob):
        return base64.b64encode(blob).decode()

    bags = {"header": driver.cell, "inbox": driver.inbox, "tracker": tracker}
    beam = {name: list(map(text, bag.items)) for name, bag in bags.items()}
    sample = {
        "settings": log.config.to_json(),
        "before": between(0, ahead),
        "after": between(ahead, END),
        "policies": compare.plain(engine.policies()),
        "beam": beam
        | {
            name: [(step, text(blob)) for step, blob in bag.items]
            for name, bag in journals(driver).items()
        },
    }
    (folder / "sample.json").write_text(json.dumps(sample) + "\n")


if __name__ == "__main__":
    fixed = {"window": 10, "publish_every": 10, "lateness": 0, "key_groups": 1}
    summed = {"combine": "sum", "release": "close", "arms": None}
    ball = {"center": [2], "radius": 0.5}
    for name, seed, settings in (
        ("dexp3", 3, summed),
        ("adaptive-dexp3", 3, {"learner": "adaptive-dexp3", "params": {}}),
        ("adaptive-dbgd", 22, {"learner": "adaptive-dbgd", "params": ball}),
    ):
        write_sample(name, random_log(seed, size=30, **fixed | settings))
