"""The state of many learners, taught in the join's order and published at the ticks."""

from typing import Any, cast

import numpy as np
import pyarrow as pa

from delayed_ops import limits
from delayed_ops.config import Config
from delayed_ops.errors import LimitError
from delayed_ops.families import table_loop as loop
from delayed_ops.join.join_loop import LAG, STEP
from delayed_ops.join.slots import Names, Updates
from delayed_ops.records import TIMESTAMP, arrow_schema
from delayed_ops.tables.arrays import Array, Growing, arrow, labelled, lists, numbers, ranges, whole
from delayed_ops.tables.interner import ABSENT, Interner
from delayed_ops.tables.output import Output
from delayed_ops.times import NEVER, tick_at_or_after

_FIRST_CAPACITY = 4


class Bank:
    """Learners are known by the join's codes. Their tables lie end to end in one pool."""

    def __init__(self, config: Config) -> None:
        self._config, algorithm = config, config.algorithm
        self._addresses, _ = loop.compile_algorithm(cast(Any, type(algorithm)))
        self._teach = loop.teach_points if config.convex else loop.teach_arms
        self._params = np.array(algorithm.params, np.float64)
        self._fixed_size = config.dimensions or len(config.arms or ())
        self._accounts = Growing(loop.ACCOUNT)
        self._shared = Growing(np.float64, width=algorithm.shared_size)
        self._pool = Growing(np.float64, width=algorithm.row_size)
        self._pool_arms = Growing(np.int32)
        self._pairs = Interner()  # of (learner, arm), where arms are found in the log
        self._row_of_pair = Growing(np.int32, fill=-1)
        self._dirty = Growing(np.int32)
        self._agenda = np.zeros(1, loop.AGENDA)

    @property
    def table_rows(self) -> int:
        return len(self._pool)

    @property
    def next_tick(self) -> int:
        """The tick at which some learner is to be published."""
        tick, dirty = self._agenda[0].item()
        return tick if dirty else NEVER

    def learn(self, updates: Updates, losses: Array, output: Output) -> None:
        steps, first_new = updates.results.steps, len(self._accounts)
        self._open_accounts(len(updates.names.learners))
        rows, pairs_before = np.zeros(0, np.int32), len(self._pairs)
        if not self._fixed_size:
            rows = self._pairs.number_codes(_pair(steps["learner"], steps["arm"]))
            self._row_of_pair.grow_to(len(self._pairs))
        publications = np.empty(len(losses) + self._agenda["dirty"][0], loop.PUBLICATION)
        published = loop.plan(
            steps,
            rows,
            self._row_of_pair.values,
            self._accounts.values,
            self._dirty.values,
            self._agenda,
            self._config.tick_micros,
            updates.until,
            publications,
        )
        if len(self._pairs) > pairs_before:
            self._make_room(updates.names.learners)
        dimensions, lags = self._config.dimensions, updates.results.whole_numbers[LAG]
        own = updates.served_points(dimensions) if dimensions else (rows,)
        out = self._run(first_new, publications[:published], steps, losses, lags, *own)
        self._record(out, updates.names, False, output)

    def publish_final(self, names: Names, as_of: int, output: Output) -> None:
        self._publish(np.arange(len(self._accounts)), names, as_of, True, output)

    def publish_early(self, held_back: Array, names: Names, output: Output) -> bool:
        """Publish the next tick now, for all but the learners `held_back`. Say if any was."""
        tick, count = self._agenda[0].item()
        dirty = self._dirty.values[:count]
        stays = np.isin(dirty, held_back)
        ready, staying = dirty[~stays], dirty[stays]
        self._publish(ready, names, tick, False, output)
        self._accounts.values["dirty"][ready] = False
        dirty[: len(staying)], self._agenda["dirty"] = staying, len(staying)
        return len(ready) > 0

    def is_new_arm(self, learners: Array, arms: Array) -> Array:
        if self._fixed_size:
            return np.zeros(len(learners), bool)
        return self._pairs.number_codes(_pair(learners, arms), add=False) == ABSENT

    def export(self, arm_names: pa.Array) -> dict[str, pa.Array]:
        """Columns with a row for each learner, as `restore` takes them."""
        accounts, shared = self._accounts.values, self._shared.values
        sizes = accounts["size"].astype(np.int64)
        rows = ranges(accounts["start"], sizes)
        tables = self._pool.values[rows]
        columns = {
            "unpublished": arrow(accounts["dirty"]),
            "shared": lists(np.full(len(shared), shared.shape[1]), arrow(shared.flatten())),
            "table": lists(sizes * tables.shape[1], arrow(tables.ravel())),
        }
        if not self._fixed_size:
            arms = arm_names.take(arrow(self._pool_arms.values[rows]))
            columns["arms"] = lists(sizes, arms.cast(pa.string()))
        return columns

    def restore(self, learners: pa.Table, arm_names: Interner, done_until: int) -> None:
        """Fill an empty bank. Row i of `learners` is the learner with code i."""
        self._open_accounts(len(learners))
        accounts = self._accounts.values
        accounts["version"], accounts["dirty"] = (
            numbers(learners[n]) for n in ("updates", "unpublished")
        )
        dirty = np.flatnonzero(accounts["dirty"])
        self._dirty.values[: len(dirty)] = dirty
        self._agenda[0] = tick_at_or_after(done_until + 1, self._config.tick_micros), len(dirty)
        if not self._fixed_size:
            arms = whole(learners["arms"])
            sizes, codes = numbers(arms.value_lengths()), arm_names.codes(arms.flatten())
            self._reserve(np.arange(len(learners)), sizes)
            accounts["size"] = accounts["planned"] = sizes
            self._pool_arms.values[:] = codes
            self._pairs.number_codes(_pair(np.repeat(np.arange(len(learners)), sizes), codes))
            self._row_of_pair.grow_to(len(codes))[:] = ranges(np.zeros(len(sizes), int), sizes)
        for name, target in (("shared", self._shared.values), ("table", self._pool.values)):
            target[:] = numbers(whole(learners[name]).flatten()).reshape(target.shape)

    def _open_accounts(self, learners: int) -> None:
        known = len(self._accounts)
        if learners == known:
            return
        accounts = self._accounts.grow_to(learners)
        self._shared.grow_to(learners)
        self._dirty.grow_to(learners)
        if size := self._fixed_size:
            self._reserve(np.arange(known, learners), np.full(len(accounts), size))
            accounts["size"] = accounts["planned"] = size
            # Fixed arms have the first codes, in their order.
            self._pool_arms.values[known * size :] = np.tile(np.arange(size), len(accounts))

    def _make_room(self, learner_ids: pa.Array) -> None:
        accounts = self._accounts.values
        planned = accounts["planned"]
        if planned.max() > limits.MAX_ARMS:
            raise LimitError(
                f"learner {learner_ids[int(planned.argmax())].as_py()!r} has more arms than the "
                f"limit of {limits.MAX_ARMS:,}: check the column arm, or list them in arms"
            )
        if len(full := np.flatnonzero(planned > accounts["capacity"])):
            wanted = np.maximum(planned[full], 2 * accounts["capacity"][full])
            self._reserve(full, np.maximum(wanted, _FIRST_CAPACITY))

    def _reserve(self, learners: Array, capacities: Array) -> None:
        """Move these learners' tables to new room at the end of the pool."""
        accounts, end = self._accounts.values, len(self._pool)
        starts = end + np.cumsum(capacities) - capacities
        sizes = accounts["size"][learners]
        old_rows, new_rows = ranges(accounts["start"][learners], sizes), ranges(starts, sizes)
        for pool in (self._pool, self._pool_arms):
            pool.grow_to(end + int(capacities.sum()))
            pool.values[new_rows] = pool.values[old_rows]
        accounts["start"][learners], accounts["capacity"][learners] = starts, capacities

    def _publish(
        self,
        learners: Array,
        names: Names,
        as_of: int,
        final: bool,
        output: Output,
    ) -> None:
        publications = np.zeros(len(learners), loop.PUBLICATION)
        publications["as_of"], publications["learner"] = as_of, learners
        for name in ("version", "size"):
            publications[name] = self._accounts.values[name][learners]
        dimensions = self._config.dimensions
        own = (np.zeros((0, dimensions)), np.zeros(0)) if dimensions else (np.zeros(0, np.int32),)
        no_steps = np.zeros(0, STEP), np.zeros((0, 1)), np.zeros(0, np.int64), *own
        self._record(self._run(len(self._accounts), publications, *no_steps), names, final, output)

    def _run(self, first_new: int, publications: Array, *lessons: Array) -> loop.Published:
        size = int(publications["size"].sum(dtype=np.int64))
        out = loop.Published(
            publications, np.empty(size), np.empty(size, np.int32), np.empty(len(publications))
        )
        memory = loop.Memory(
            self._params,
            self._accounts.values,
            self._shared.values,
            self._pool.values,
            self._pool_arms.values,
        )
        self._teach(self._addresses, memory, first_new, out, *lessons)
        return out

    def _record(self, out: loop.Published, names: Names, final: bool, output: Output) -> None:
        if not len(out.publications):
            return
        publications, schema = out.publications, arrow_schema("policies")
        sizes = publications["size"]
        columns = {
            "learner_id": labelled(publications["learner"], names.learners),
            "as_of": arrow(publications["as_of"], TIMESTAMP),
            "version": arrow(publications["version"]),
            "final": arrow(np.full(len(publications), final)),
        }
        if self._config.convex:
            columns |= {"point": lists(sizes, arrow(out.numbers)), "delta": arrow(out.deltas)}
        else:
            columns["arms"] = lists(sizes, labelled(out.arms, names.arms))
            columns["probabilities"] = lists(sizes, arrow(out.numbers))
        policies = pa.table(
            {
                f.name: columns[f.name] if f.name in columns else pa.nulls(len(sizes), f.type)
                for f in schema
            }
        )
        if self._config.convex and (withheld := np.isnan(out.deltas)).any():
            output.withhold(policies["learner_id"].filter(arrow(withheld)).to_pylist(), final)
            policies = policies.filter(arrow(~withheld))
        output.policies.append(policies)
        output.tally.counts["policies"] += len(policies)


def _pair(learners: Array, arms: Array) -> Array:
    return learners.astype(np.int64) << 32 | arms
