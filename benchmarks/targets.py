"""The speed targets, as sections that each give rows of one table."""

import sys
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import apache_beam as beam

from benchmarks import peers, ticks
from benchmarks.commands import DELAYED_OPS, Cost, costs_of, replay, vowpal_wabbit
from benchmarks.nights import night_after
from benchmarks.shapes import Shape
from delayed_ops import Config, Engine, LearnFromDelayedLosses, Policy

BASE = Shape()
BUSY = Shape(decisions_a_second=1000, window=600, mean_delay=60, nullable=True)
CONFIG = Config(window=BASE.window)
# The slowest peers get a part of the log. Their time grows with it at least in proportion.
SMALL = replace(BASE, events=200_000)
TINY = replace(BASE, events=100)


class Row(NamedTuple):
    what: str
    measured: str
    against: str = ""
    result: str = ""
    target: str = ""
    met: bool | None = None


class Timed(NamedTuple):
    events: int
    whole: Cost
    seconds: float  # without start-up

    @property
    def rate(self) -> float:
        return self.events / self.seconds

    def __str__(self) -> str:
        return f"{_rate(self.rate)} ({self.whole.seconds:.3g} s)"


class Bench:
    def __init__(self, folder: Path, seed: int, repeats: int) -> None:
        self.seed, self.repeats, self.root = seed, repeats, folder
        self._logs: dict[Shape, tuple[Path, int]] = {}
        self._replays: dict[Shape, Timed] = {}

    def log(self, shape: Shape) -> tuple[Path, int]:
        """Its folder and its number of events."""
        if shape not in self._logs:
            folder = self.root / str(len(self._logs))
            self._logs[shape] = folder, shape.write(folder, self.seed)
        return self._logs[shape]

    @property
    def start_up(self) -> list[str]:
        """A whole replay of 100 events."""
        return replay(TINY, self.log(TINY)[0])

    def replayed(self, shape: Shape) -> Timed:
        if shape not in self._replays:
            self.side_by_side([shape])
        return self._replays[shape]

    def side_by_side(self, shapes: list[Shape]) -> list[Timed]:
        """Replays of these logs, taking turns."""
        commands = [replay(shape, self.log(shape)[0]) for shape in shapes]
        idle, *costs = costs_of([self.start_up, *commands], self.repeats)
        for shape, cost in zip(shapes, costs, strict=True):
            self._replays[shape] = Timed(self.log(shape)[1], cost, cost.seconds - idle.seconds)
        return [self._replays[shape] for shape in shapes]

    def beside_vowpal_wabbit(self, shape: Shape, its_events: int = 0) -> tuple[Timed, Timed]:
        """Ours and its, taking turns. An update counts as two events."""
        (folder, events), its_shape = (
            self.log(shape),
            replace(shape, events=its_events or shape.events),
        )
        commands = [replay(shape, folder), self.start_up]
        for size in (its_shape.events, TINY.events):
            path = self.root / f"joined-{size}.vw"
            peers.write_joined(*replace(shape, events=size).tables(self.seed), path)
            commands.append(vowpal_wabbit(path, shape.arms))
        ours, our_idle, its, its_idle = costs_of(commands, self.repeats)
        self._replays[shape] = Timed(events, ours, ours.seconds - our_idle.seconds)
        return self._replays[shape], Timed(its_shape.events, its, its.seconds - its_idle.seconds)

    def median(self, seconds: Callable[[], float]) -> float:
        return median(seconds() for _ in range(self.repeats))

    def beside_river(self, shape: Shape) -> tuple[Timed, float]:
        """Ours and its rate, taking turns three times, as it is slow."""
        folder, events = self.log(shape)
        rounds = []
        for _ in range(min(3, self.repeats)):
            ours, idle = costs_of([replay(shape, folder), self.start_up], 1)
            its = peers.dict_join_and_river(folder, shape.arms, shape.window)
            rounds.append((*ours, idle.seconds, its))
        seconds, peak, idle_seconds, its = map(median, zip(*rounds, strict=True))
        self._replays[shape] = Timed(events, Cost(seconds, peak), seconds - idle_seconds)
        return self._replays[shape], events / its

    def on_beam(
        self, sources: Callable[[Shape], list[beam.PTransform]], make: Callable[[], beam.PTransform]
    ) -> float:
        peers.on_beam(sources(TINY), make())  # so that nothing is loaded in a timed run
        return SMALL.events / (
            peers.on_beam(sources(SMALL), make()) - peers.on_beam(sources(TINY), make())
        )


def _rate(events_a_second: float) -> str:
    return f"{events_a_second / 1e6:.3g} M/s"


def _faster(what: str, ours: Timed | float, peer: str, theirs: Timed | float, least: float) -> Row:
    rates = [one.rate if isinstance(one, Timed) else one for one in (ours, theirs)]
    shown = [str(one) if isinstance(one, Timed) else _rate(one) for one in (ours, theirs)]
    ratio = rates[0] / rates[1]
    target = (f"≥ {least:g}×", ratio >= least) if least else ()
    return Row(what, shown[0], f"{peer}, {shown[1]}", f"{ratio:.3g}×", *target)


def _peak(what: str, ours: Timed, most: float) -> Row:
    peak = ours.whole.peak_bytes / 1e6
    return Row(f"{what}, peak memory", f"{peak:,.0f} MB", "", "", f"≤ {most:,} MB", peak <= most)


def headline(bench: Bench) -> Iterator[Row]:
    def avro_sources(shape: Shape) -> list[beam.PTransform]:
        folder = bench.log(shape)[0]
        return [beam.io.ReadFromAvro(f"{folder}/{name}/*") for name in ("decisions", "losses")]

    for what, shape in (("100 learners, thin log", BASE), ("100 learners, busy log", BUSY)):
        ours, its = bench.beside_vowpal_wabbit(shape)
        yield _faster(what, ours, "Vowpal Wabbit", its, 3)
        yield _peak(what, ours, 650)
        ours, rivers = bench.beside_river(shape)
        yield _faster(what, ours, "river", rivers, 10)
    dict_dofn = bench.on_beam(avro_sources, peers.DictDoFn)
    yield _faster("100 learners, thin log", bench.replayed(BASE), "dict DoFn", dict_dofn, 100)


def learners_and_arms(bench: Bench) -> Iterator[Row]:
    ours, its = bench.beside_vowpal_wabbit(replace(BASE, learners=1))
    yield _faster("1 learner", ours, "Vowpal Wabbit", its, 2)
    for spread in ("even", "skewed"):
        ours, rivers = bench.beside_river(
            replace(BASE, learners=100_000, skewed=spread == "skewed")
        )
        yield _faster(f"100,000 learners, {spread}", ours, "river", rivers, 8)
        yield _peak(f"100,000 learners, {spread}", ours, 1000)
    ours, its = bench.beside_vowpal_wabbit(replace(BASE, arms=1000), its_events=50_000)
    yield _faster("1,000 arms", ours, "Vowpal Wabbit", its, 2)


def shapes(bench: Bench) -> Iterator[Row]:
    month = {"window": 7 * 86_400, "mean_delay": 86_400, "decisions_a_second": 1.5}
    kinds = {
        "clicks, 2% rewarded": replace(BASE, click_rate=0.02),
        "clicks over a month, a 7-day window": replace(BASE, click_rate=0.02, **month),
        "the same, with hourly policies": replace(BASE, click_rate=0.02, tick=3600, **month),
        "deflate": replace(BASE, codec="deflate"),
        "snappy": replace(BASE, codec="snappy"),
        "2,000 small files": replace(BASE, files=2000),
        "Parquet input": replace(BASE, extension="parquet"),
        "Avro output": replace(BASE, output_format="avro"),
        "convex, 10 dimensions": replace(BASE, dimensions=10),
    }
    base, *others = bench.side_by_side([BASE, *kinds.values()])
    for what, ours in zip(kinds, others, strict=True):
        yield _faster(what, ours, "thin log", base, 0.5)


def text(bench: Bench) -> Iterator[Row]:
    for what, extension in (("CSV", "csv"), ("JSON Lines", "jsonl")):
        clean = replace(BASE, extension=extension)
        base, ours, broken = bench.side_by_side([BASE, clean, replace(clean, broken_every=10_000)])
        yield _faster(what, ours, "Avro", base, 0)
        yield _faster(f"{what}, one line in 10,000 broken", broken, "clean", ours, 0.8)


def sizes(bench: Bench) -> Iterator[Row]:
    untidy = replace(BASE, wrong_share=0.05, cut_at=0.7)
    for what, shape in (("", BASE), (", 5% of decisions rejected, 30% after the cut", untidy)):
        base, large = bench.side_by_side([shape, replace(shape, events=10 * shape.events)])
        ratio, memory = large.seconds / base.seconds, large.whole.peak_bytes / base.whole.peak_bytes
        times = f"{large.seconds:.3g} s", f"4 M events, {base.seconds:.3g} s"
        yield Row(f"40 M events{what}", *times, f"{ratio:.3g}×", "≤ 11×", ratio <= 11)
        ours, theirs = (f"{one.whole.peak_bytes / 1e6:,.0f} MB" for one in (large, base))
        against = f"4 M events, {theirs}"
        yield Row("its peak memory", ours, against, f"{memory:.3g}×", "≤ 1.5×", memory <= 1.5)


def start_up(bench: Bench) -> Iterator[Row]:
    commands = [bench.start_up, [sys.executable, "-c", "import apache_beam"]]
    ours, beams = (cost.seconds for cost in costs_of(commands, 2 * bench.repeats))
    times = f"{ours:.3g} s", f"`import apache_beam`, {beams:.2g} s"
    yield Row(
        "start-up: 100 events", *times, f"+{ours - beams:.3g} s", "≤ +1.5 s", ours - beams <= 1.5
    )


def nights(bench: Bench) -> Iterator[Row]:
    calls = [night_after(count, bench.root / f"nights-{count}", bench.seed) for count in (1, 365)]
    second, late = (cost.seconds for cost in costs_of(calls, 3 * bench.repeats))
    times = f"{late:.3g} s", f"the second night, {second:.3g} s"
    yield Row("a clean night after a year", *times, f"{late / second:.3g}×", "≤ 1×", late <= second)


def reading_back(bench: Bench) -> Iterator[Row]:
    for shape in (BASE, replace(BASE, learners=100_000)):
        replaying = bench.replayed(shape).whole.seconds
        for command, *options in (
            ["evaluate", "--target=learned", "--json"],
            ["compare", "--json"],
            ["report"],
        ):
            call = [*DELAYED_OPS, command, str(bench.log(shape)[0] / "out"), *options]
            seconds = costs_of([call], bench.repeats)[0].seconds
            what = f"`{command}`, {shape.learners:,} learners, whole command"
            times = f"{seconds:.3g} s", f"its replay, {replaying:.3g} s"
            yield Row(what, *times, f"{seconds / replaying:.2g}×", "≤ 1×", seconds <= replaying)


def python(bench: Bench) -> Iterator[Row]:
    def dict_sources(shape: Shape) -> list[beam.PTransform]:
        return [peers.InMemory(table.to_pylist()) for table in shape.tables(bench.seed)]

    ours = bench.on_beam(dict_sources, lambda: LearnFromDelayedLosses(CONFIG))
    yield _faster(
        "the PTransform, dicts in and out",
        ours,
        "dict DoFn",
        bench.on_beam(dict_sources, peers.DictDoFn),
        4,
    )

    tables = BASE.tables(bench.seed)

    def advance() -> float:
        engine, start = Engine(CONFIG), time.perf_counter()
        engine.advance(*tables)
        return time.perf_counter() - start

    yield Row("`Engine`, one `advance`", _rate(BASE.events / bench.median(advance)))
    for arms in (10, 1000):
        policy = Policy("ads", arms=[f"arm-{number}" for number in range(arms)])
        timer = timeit.Timer("policy.choose(name)", globals={"policy": policy, "name": "x" * 32})
        micros = median(timer.repeat(bench.repeats, 100_000)) * 10
        yield Row(
            f"`Policy.choose`, {arms:,} arms", f"{micros:.2g} µs", "", "", "< 10 µs", micros < 10
        )


def pending(bench: Bench) -> Iterator[Row]:
    for what, unit, (few, many) in ticks.tick_costs():
        costs = f"{many:.3g} {unit}", f"100,000 pending, {few:.3g} {unit}"
        yield Row(f"{what}, 1 M pending", *costs, f"{many / few:.3g}×", "≤ 1.5×", many <= 1.5 * few)


SECTIONS = {
    section.__name__: section
    for section in (
        headline,
        learners_and_arms,
        shapes,
        text,
        sizes,
        start_up,
        nights,
        reading_back,
        python,
        pending,
    )
}
