"""One key of the stateful DoFn, driven without a runner so that its state can be measured."""

from apache_beam.utils.timestamp import Timestamp

from delayed_ops.columns import Layout, conform
from delayed_ops.join.checks import check
from delayed_ops.tables.output import Output
from delayed_ops.transforms import messages
from delayed_ops.transforms.key_group import JoinAndLearn
from delayed_ops.transforms.plan import Plan


def size(item):
    return len(item if isinstance(item, bytes) else item[1])


class Bag:
    def __init__(self):
        self.items, self.bytes_moved, self.bytes_written = [], 0, 0

    def add(self, item):
        self.items.append(item)
        self.bytes_moved += size(item)
        self.bytes_written += size(item)

    def read(self):
        self.bytes_moved += sum(map(size, self.items))
        return reversed(self.items)  # a bag promises no order

    def clear(self):
        self.items = []


class Cell(Bag):
    def read(self):
        return next(super().read(), None)

    def write(self, item):
        self.clear()
        self.add(item)


class KeyDriver:
    def __init__(self, config):
        self.plan = Plan(config, Layout(), False, streaming=True, until=None)
        self.states = self.cell, self.inbox, self.journal, _ = Cell(), Bag(), Bag(), Bag()
        self.timer_at = None
        self.commits = []  # the bytes that each firing wrote and gave

    @property
    def bytes_moved(self):
        return sum(state.bytes_moved for state in self.states)

    @property
    def item_sizes(self):
        return [size(item) for state in self.states for item in state.items]

    def set(self, time):
        self.timer_at = time

    def packed(self, decisions, losses, cut):
        """The elements that the steps before the DoFn would send it."""
        config, elements = (
            self.plan.config,
            list(messages.to_every_group(1, messages.CUT, cut, serial=cut, watermark=-1)),
        )
        for kind, rows in (("decision", decisions), ("loss", losses)):
            if rows is not None:
                events = check(conform(rows, kind, config), kind, config, Output())
                elements += messages.by_key_group(1, kind, events)
        return elements

    def deliver(self, elements, watermark):
        """Process the elements, fire what is then due, and return the outputs."""
        dofn, outputs = JoinAndLearn(self.plan), []
        for element in elements:
            dofn.process(element, *self.states, self)
        while self.timer_at is not None and self.timer_at <= Timestamp(micros=watermark):
            now, self.timer_at = self.timer_at, None
            before = sum(state.bytes_written for state in self.states)
            given = list(dofn.advance("0", now, *self.states, self))
            written = sum(state.bytes_written for state in self.states) - before
            self.commits.append(written + sum(output.nbytes for output in given))
            outputs += given
        return outputs
