"""What has become of the rows since the folder's first start, and what is amiss."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from delayed_ops.pipelines.live.checkpoint import Checkpoint
from delayed_ops.pipelines.live.status import pending, say
from delayed_ops.pipelines.replay.problems import Tolerance, problems

from delayed_ops.columns.doubts import twin_names
from delayed_ops.config import Config
from delayed_ops.families.feature_notices import notices
from delayed_ops.io.history import iso
from delayed_ops.records import KINDS
from delayed_ops.tables.arrays import whole
from delayed_ops.tables.output import Output
from delayed_ops.tables.tally import PLURAL, Tally

_WRONG_IN_ITSELF = ("invalid", "unknown_arm", "out_of_range")
_LONGEST_EXAMPLE = 300


def has_read_rows(checkpoint: Checkpoint) -> bool:
    return any(name.endswith(("_read", "_filtered")) for name in checkpoint.get("tally")["counts"])


class Account:
    def __init__(self, checkpoint: Checkpoint, config: Config) -> None:
        self._checkpoint, self._config = checkpoint, config
        self._summary = checkpoint.get("summary") | {"settings": config.to_json()}
        checkpoint.put("summary", self._summary)
        self.format: str = self._summary["format"]
        self._tally = Tally.from_json(checkpoint.get("tally", {}))
        self._at_review = Tally()
        self._twins: list[str] = []
        self._said: set[str] = set()

    def counts(self) -> Tally:
        """A copy, which other threads may read."""
        return Tally(self._tally.counts.copy())

    def add(self, output: Output) -> None:
        # What is kept by learner would make every commit cost as much as there are learners.
        self._tally.add(replace(output.tally, withheld={}))
        for learner, why in output.tally.withheld.items():
            self._say_once("withheld", f"no policy was published for learner {learner!r}: {why}")
        for table in filter(len, output.rejected):  # The checks give a table for each fault.
            kind, reason, detail = (table[name][0].as_py() for name in ("kind", "reason", "detail"))
            if reason in _WRONG_IN_ITSELF:
                name, example = f"{kind} {reason}", detail[:_LONGEST_EXAMPLE]
                self._tally.examples.setdefault(name, example)
                self._say_once(name, f"a {kind} is rejected as {reason}: {example}")

    def review(self, final: Output) -> None:
        """Take the `final` policies, which tell of learners that are in trouble."""
        self._at_review = final.tally
        learners = [name for table in final.policies for name in table["learner_id"].to_pylist()]
        lists = (whole(table["arms"]).flatten() for table in final.policies)
        arms = [name for names in lists for name in names.unique().to_pylist()]
        twins = twin_names("arm", arms), twin_names("learner_id", learners)
        self._twins = list(filter(None, twins))

    def save(self) -> None:
        self._checkpoint.put("tally", self._tally.to_json())

    def summary(self, cut: int) -> dict[str, Any]:
        """It says each new kind of problem aloud, too."""
        now, counts = self._at_review, self._tally.counts.copy()
        tally = replace(self._tally, counts=counts, outages=now.outages)
        tally.withheld_at_cut, tally.examples = (
            now.withheld_at_cut,
            defaultdict(str, tally.examples),
        )
        for kind in KINDS:
            tally.count(kind, "pending", pending(tally, kind))
        summary = self._summary | tally.summary() | {"cut": iso(cut)}
        for kind in KINDS:  # After --start-from these are no fault.
            tally.count(kind, "read", -counts.pop(f"{PLURAL[kind]}_rejected_before_cut", 0))
        found = problems(tally, self._config, Tolerance(), is_first=False) + self._twins
        for problem in found:
            self._say_once(re.sub(r"[\d,]+", "", problem), problem)
        return summary | {"problems": found, "notices": notices(tally.features)}

    def _say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            say(text)
