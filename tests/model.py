"""The join's rules and the paper's learners, a row at a time, sharing no code with the library.

Times are whole microseconds. Rows are dicts, with the value under `loss` or `reward`.
"""

import math
from collections import Counter, defaultdict

DAY = 86_400_000_000
YEAR_2200 = 7_258_118_400_000_000


def order(*values):
    """A sort key in which null comes first and strings compare by their bytes."""
    return [(v is not None, v.encode() if isinstance(v, str) else v or 0) for v in values]


def default_cut(times):
    latest = sorted(times)[-200:]
    if not latest:
        return -1
    at = (len(latest) - 1) // 2
    spacing = (latest[at] - latest[0]) / max(at, 1)

    def is_long(gap):
        return gap > 30 * DAY or (spacing > 0 and gap > DAY / 24 and gap > 100 * spacing)

    while at + 1 < len(latest) and not is_long(latest[at + 1] - latest[at]):
        at += 1
    return latest[at]


class Dexp3:
    def __init__(self, config):
        self.params = config.params
        self.p = {arm: 1 / len(config.arms) for arm in config.arms or ()}

    def name(self, arm):
        if arm not in self.p:
            k = len(self.p) + 1
            self.p = {a: p * (1 - 1 / k) for a, p in self.p.items()} | {arm: 1 / k}

    def decide(self, row):
        self.name(row["arm"])
        self.at_decision = dict(self.p)

    def update(self, row, losses, anonymous):
        arm, q = row["arm"], row.get("probability")
        self.name(arm)
        if q is None or self.params.get("propensity") == "arrival":
            q = (self.p if anonymous else self.at_decision)[arm]
        w = dict(self.p)
        w[arm] *= math.exp(-self.params["eta"] * min(self.params["delta1"], losses[0] / q))
        w = {a: max(x / sum(w.values()), self.params["delta2"] / len(w)) for a, x in w.items()}
        self.p = {a: x / sum(w.values()) for a, x in w.items()}

    def policy(self):
        return {"arms": list(self.p), "probabilities": list(self.p.values())}


class Dbgd:
    def __init__(self, config):
        p = self.params = config.params
        self.x = p.get("center") or [
            (a + b) / 2 for a, b in zip(p["lower"], p["upper"], strict=True)
        ]

    def decide(self, row):
        pass

    def update(self, row, losses, anonymous):
        p = self.params
        delta = row.get("delta") or p["delta"]
        x = [v - p["eta"] * (losses[k + 1] - losses[0]) / delta for k, v in enumerate(self.x)]
        if "center" in p:
            scale = min(1, (p["radius"] - p["delta"]) / (math.dist(x, p["center"]) or 1e-300))
            self.x = [c + (v - c) * scale for v, c in zip(x, p["center"], strict=True)]
        else:
            bounds = zip(x, p["lower"], p["upper"], strict=True)
            self.x = [min(max(v, low), high - p["delta"]) for v, low, high in bounds]

    def policy(self):
        return {"point": list(self.x)}


class Model:
    def __init__(self, config):
        self.config = config
        self.window = round((config.window or 0) * 1e6)
        self.tick = round(config.publish_every * 1e6)
        self.convex = config.learner == "dbgd"
        self.probes = 1 + len(config.params.get("lower") or config.params.get("center") or ())
        self.cut = -1
        self.waiting = []
        self.loss_times = []
        self.learners = {}
        self.slots, self.policies, self.rejected = [], [], []
        self.applied_losses = 0

    def add(self, decisions, losses):
        for kind, rows in (("decision", decisions), ("loss", losses)):
            for given in rows:
                row = dict(given, kind=kind, value=given.get(self.config.outcome), defaulted=False)
                if self.convex:
                    row.update(arm=None, probability=None)
                row["loss_id"] = row.get("loss_id") or None
                row["anonymous"] = kind == "loss" and (
                    not row.get("decision_id") or self.config.window is None
                )
                if row["anonymous"] and row["value"] is None and self.config.missing != "skip":
                    row.update(value=self.config.missing, defaulted=True)
                if reason := self.fault(row):
                    self.reject(row, reason)
                    continue
                row["late"] = row["event_time"] <= self.cut
                next_tick = (self.cut // self.tick + 1) * self.tick
                row["t"] = next_tick if row["late"] else row["event_time"]
                self.waiting.append(row)
                if kind == "loss":
                    self.loss_times.append(row["event_time"])

    def fault(self, row):
        is_loss, time, value = row["kind"] == "loss", row.get("event_time"), row["value"]
        has_arm = not self.convex and (row["anonymous"] or not is_loss)
        q = row.get("probability")
        if (
            not row.get("learner_id")
            or time is None
            or not 0 <= time < YEAR_2200
            or (not row.get("decision_id") and (self.convex or not is_loss))
            or (has_arm and (not row.get("arm") or not (q is None or 0 < q <= 1)))
            or (is_loss and (value is None or not math.isfinite(value)))
            or (is_loss and self.convex and row.get("probe") not in range(self.probes))
        ):
            return "invalid"
        if has_arm and self.config.arms and row["arm"] not in self.config.arms:
            return "unknown_arm"
        low, high = self.config.range
        if is_loss and not (self.convex or self.config.clip) and not low <= value <= high:
            return "out_of_range"
        return None

    def reject(self, row, reason):
        named = {name: row.get(name) for name in ("learner_id", "kind", "decision_id")}
        self.rejected.append(named | {"reason": reason})

    def advance(self, cut=None):
        self.cut = max(self.cut, default_cut(self.loss_times) if cut is None else cut)
        rows = defaultdict(lambda: defaultdict(list))
        for row in self.waiting:
            if row["t"] <= self.cut:
                rows[row["learner_id"]][row["t"]].append(row)
        self.waiting = [row for row in self.waiting if row["t"] > self.cut]
        for name in rows.keys() - self.learners.keys():
            self.learners[name] = Learner(self, name)
        for name, learner in self.learners.items():
            learner.run(rows[name])

    def finish(self):
        self.policies += [learner.policy(self.cut, True) for learner in self.learners.values()]

    def pending(self):
        counts = Counter(row["kind"] for row in self.waiting)
        for learner in self.learners.values():
            undecided = [d for d in learner.open.values() if not d["done"]]
            counts["decision"] += len(undecided)
            counts["loss"] += len(learner.held) + sum(len(d["losses"]) for d in undecided)
        return counts


class Learner:
    def __init__(self, model, name):
        self.model, self.config, self.name = model, model.config, name
        self.algorithm = (Dbgd if model.convex else Dexp3)(model.config)
        self.open, self.held = {}, []
        self.real_slots = self.updates = 0
        self.next_tick = math.inf

    def run(self, rows):
        window = self.model.window
        while True:
            deadlines = [row["t"] + window for row in [*self.open.values(), *self.held]]
            t = min([*rows, *deadlines, self.next_tick])
            if t > self.model.cut:
                return
            self.instant(t, rows.pop(t, []))
            if t == self.next_tick:
                self.model.policies.append(self.policy(t, False))
                self.next_tick = math.inf

    def instant(self, t, rows):
        reject, window = self.model.reject, self.model.window
        decisions = [r for r in rows if r["kind"] == "decision"]
        decisions.sort(
            key=lambda r: order(
                r["decision_id"],
                r.get("arm"),
                r.get("probability"),
                r["event_time"],
                r.get("delta"),
            )
        )
        for row in decisions:
            if row["decision_id"] in self.open:
                reject(row, "duplicate_decision")
                continue
            self.real_slots += 1
            row.update(slot=self.real_slots, before=self.updates, losses=[], done=False)
            self.open[row["decision_id"]] = row
            self.algorithm.decide(row)
            held, self.held = self.held, []
            for loss in held:
                self.attach_or_hold(loss)

        losses = [r for r in rows if r["kind"] == "loss" and not r["anonymous"]]
        for row in sorted(losses, key=lambda r: order(r["value"], r["loss_id"], r["event_time"])):
            self.attach_or_hold(row)

        for decision in sorted(self.open.values(), key=lambda d: d["slot"]):
            if not decision["done"]:
                self.release_if_due(t, decision)

        anonymous = [r for r in rows if r["anonymous"]]
        anonymous.sort(
            key=lambda r: order(
                r["arm"],
                r["value"],
                r.get("probability"),
                r["loss_id"],
                r["event_time"],
                r["defaulted"],
                r.get("decision_id"),
            )
        )
        seen = set()
        for row in anonymous:
            if row["loss_id"] is not None and row["loss_id"] in seen:
                reject(row, "duplicate_loss")
            else:
                seen.add(row["loss_id"])
                self.update(t, row, [row["value"]], [row])

        self.open = {name: d for name, d in self.open.items() if d["t"] + window != t}
        for row in [r for r in self.held if r["t"] + window == t]:
            reject(row, "unmatched_loss")
        self.held = [r for r in self.held if r["t"] + window != t]

    def probe(self, row):
        return row["probe"] if self.model.convex else 0

    def attach_or_hold(self, row):
        decision = self.open.get(row["decision_id"])
        if decision is None:
            self.held.append(row)
        elif any(self.repeats(row, earlier) for earlier in decision["losses"]):
            self.model.reject(row, "duplicate_loss")
        else:
            decision["losses"].append(row)

    def repeats(self, row, earlier):
        if self.probe(row) != self.probe(earlier):
            return False
        if self.config.combine == "first":
            return True
        if row["loss_id"] is None and earlier["loss_id"] is None:
            return (row["event_time"], row["value"]) == (earlier["event_time"], earlier["value"])
        return row["loss_id"] == earlier["loss_id"]

    def release_if_due(self, t, decision):
        losses = decision["losses"]
        values = [
            [r["value"] for r in losses if self.probe(r) == k] for k in range(self.model.probes)
        ]
        closing = decision["t"] + self.model.window == t
        if closing and self.config.missing != "skip" and not all(values):
            values = [v or [self.config.missing] for v in values]
            decision["defaulted"] = True
        if all(values) and (closing or self.config.release == "arrival"):
            combine = {
                "first": lambda v: v[0],
                "last": lambda v: v[-1],
                "sum": sum,
                "mean": lambda v: sum(v) / len(v),
                "min": min,
                "max": max,
            }[self.config.combine]
            self.update(t, decision, [combine(v) for v in values], losses)
        elif not closing:
            return
        else:
            self.model.reject(decision, "no_loss")
            for row in losses:
                self.model.reject(row, "incomplete_probes")
        decision["done"] = True

    def update(self, t, row, values, used):
        reward, (low, high) = self.config.outcome == "reward", self.config.range
        if self.model.convex:
            losses = [-v if reward else v for v in values]
        else:
            scaled = (min(max(values[0], low), high) - low) / (high - low)
            losses = [1 - scaled if reward else scaled]
        anonymous = row["anonymous"]
        self.algorithm.update(row, losses, anonymous)
        self.updates += 1
        self.model.applied_losses += len(used)
        self.next_tick = -(-t // self.model.tick) * self.model.tick
        self.model.slots.append(
            {
                "learner_id": self.name,
                "virtual_slot": self.updates,
                "event_time": t,
                "decision_id": None if anonymous else row["decision_id"],
                "real_slot": None if anonymous else row["slot"],
                "delay": None if anonymous else self.real_slots - row["slot"],
                "lag": None if anonymous else self.updates - 1 - row["before"],
                "arm": row.get("arm"),
                "probability": row.get("probability"),
                "value": values[0],
                "loss": losses[0],
                "defaulted": row["defaulted"],
                "late": any(r["late"] for r in [row, *used]),
                "decision_time": None if anonymous else row["event_time"],
                "loss_time": used[0]["event_time"] if used else None,
            }
        )

    def policy(self, as_of, final):
        head = {"learner_id": self.name, "as_of": as_of, "version": self.updates, "final": final}
        return head | self.algorithm.policy()
