"""What every step of one operator knows before the job starts."""

import uuid
from dataclasses import dataclass, field
from functools import cached_property

from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp

from delayed_ops.columns import Layout
from delayed_ops.config import Config
from delayed_ops.state.fit import terms_of
from delayed_ops.times import BEFORE_ALL, tick_at_or_after
from delayed_ops.transforms.local import Drafts

MILLISECOND = 1000  # runners keep timer times to this precision

# The latest time that a timer may have. The watermark passes it only when the input is over.
# In whole milliseconds, or a portable runner would fire it just early, again and again.
END_OF_INPUT = Timestamp(micros=GlobalWindow().max_timestamp().micros // MILLISECOND * MILLISECOND)


@dataclass(frozen=True)
class Plan:
    config: Config
    layout: Layout
    join_only: bool
    streaming: bool
    until: int | None
    overflow_folder: str | None = None  # for a bounded run in one process
    drafts: Drafts | None = None  # likewise
    # The bundle-based direct runner does not hold the watermark for a timer, so a GroupByKey after
    # the operator would close before the outputs come. There, a bounded run can do without timers.
    without_timers: bool = False
    gives_starting_policies: bool = False  # under the tag STARTING_POLICIES
    # Of the starting state.
    start_cut: int = BEFORE_ALL
    start_late_until: int = BEFORE_ALL
    start_latest_losses: tuple[int, ...] = ()
    # Keeps apart the cached shards of two operators in one process.
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def terms(self) -> dict[str, str]:
        return terms_of(self.config, self.join_only)

    def tick_at_or_after(self, instant: int) -> int:
        return tick_at_or_after(instant, self.config.tick_micros)

    def timer_for(self, tick: int) -> Timestamp:
        """Just past the tick and its lateness: a timer at a row's own time can fire before it."""
        due = tick_at_or_after(tick + self.config.lateness_micros, MILLISECOND)
        return Timestamp(micros=due + MILLISECOND)
