"""The join's rules, as one compiled loop over the instants. docs/join.md states them in words.

Decisions and losses are stored in the order in which they are handled. Every row has the same
window, so that is also the order of their deadlines, and four cursors find the next instant:
the next decision, the next loss, the next decision to close and the next loss to expire.
A *key* is the code of a (learner, decision id).
"""

from typing import Any, NamedTuple

import numpy as np

from delayed_ops.compiled import compiled, compiled_in_place, inlined
from delayed_ops.tables import steps
from delayed_ops.tables.arrays import Array

NONE = -1

# A decision is UNSEEN, then UNDECIDED, then RELEASED; a loss UNSEEN, maybe HELD, then ATTACHED.
# A released decision stays open until its deadline, to catch duplicates.
UNSEEN, UNDECIDED, RELEASED, HELD, ATTACHED, GONE = range(6)

REASONS = ("duplicate_decision", "no_loss", "duplicate_loss", "unmatched_loss", "incomplete_probes")
DUPLICATE_DECISION, NO_LOSS, DUPLICATE_LOSS, UNMATCHED_LOSS, INCOMPLETE_PROBES = range(5)
REASON_BITS = 3

FIRST, LAST, SUM, MEAN, MIN, MAX = range(6)  # as in `config.COMBINES`


def _record(**fields: str) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


_ROW = {"time": "i8", "event_time": "i8", "probability": "f8"}
_CODES = {"key": "i4", "learner": "i4", "arm": "i4"}
DECISION = _record(
    **_ROW,
    real_slot="i8",
    updates_before="i8",
    **_CODES,
    first_loss="i4",
    last_loss="i4",
    losses="i2",  # attached so far, counted up to the number of probes
    status="u1",
)
LOSS = _record(
    **_ROW,
    value="f8",
    **_CODES,  # an anonymous loss has no key
    next="i4",  # in its decision's or its key's list
    fingerprint="i4",  # shared by the losses that repeat each other, or NONE
    probe="i2",
    status="u1",
    defaulted="?",
    preloaded="?",
    extra="?",
)
KEY = _record(decision="i4", first_held="i4", last_held="i4")
LEARNER = _record(real_slots="i8", updates="i8")
# The combined value of a decision's losses so far. Kept only where the learners watch it.
RUNNING = _record(value="f8", losses="i8")
RULES = _record(
    window="i8",
    missing="f8",
    combine="i4",
    probes="i4",
    on_arrival="?",
    has_missing="?",
    watched="?",
)
CURSORS = _record(
    decision="i8",
    loss="i8",
    closing="i8",
    expiring="i8",
    open_losses="i8",
    # How much of each output the latest run has filled.
    steps="i8",
    updates="i8",
    rejections="i8",
    applied_losses="i8",
    due="i8",
)

# The rows of `Results.whole_numbers`, `.codes` and `.flags`, with a column for each update.
VIRTUAL_SLOT, TIME, REAL_SLOT, DELAY, LAG, DECISION_TIME, LOSS_TIME = range(7)
LEARNER_CODE, KEY_CODE, ARM_CODE, DECISION_ROW, LOSS_ROW = range(5)
DEFAULTED, LATE = range(2)


class Book(NamedTuple):
    """The join's memory."""

    decisions: Array
    losses: Array
    running: Array  # beside each decision
    keys: Array
    learners: Array
    marks: Array  # for each fingerprint, the decision or the instant that last had it


class Results(NamedTuple):
    """Room for what a run gives."""

    steps: Array
    progress: Array  # beside each step, in values and not yet in losses
    whole_numbers: Array
    codes: Array
    flags: Array
    probabilities: Array
    values: Array  # a row for each update, a column for each probe
    rejections: Array  # row << REASON_BITS | reason
    due: Array  # scratch: the decisions to release at this instant


@compiled_in_place
def run(book: Book, all_rules: Array, all_cursors: Array, results: Results, until: int) -> None:
    """Do every instant up to and including `until`."""
    rules, at = all_rules[0], all_cursors[0]
    decisions, losses = book.decisions, book.losses
    at.steps = at.updates = at.rejections = at.applied_losses = 0
    while True:
        now = _next_instant(book, rules, at, until + 1)
        if now > until:
            return

        at.due = 0
        while at.decision < len(decisions) and decisions[at.decision].time == now:
            _open(book, rules, at, results, at.decision)
            at.decision += 1

        first_loss, any_anonymous = at.loss, False
        while at.loss < len(losses) and losses[at.loss].time == now:
            if losses[at.loss].key == NONE:
                any_anonymous = True
            else:
                _attach_or_hold(book, rules, at, results, at.loss)
            at.loss += 1

        if at.due > 1:
            _sort(results.due, at.due)
        # Decisions that are due and decisions that close take turns in real-slot order.
        next_due = 0
        while True:
            closes = at.closing < at.decision and decisions[at.closing].time + rules.window == now
            if closes and (next_due == at.due or at.closing < results.due[next_due]):
                row = at.closing
                at.closing += 1
            elif next_due < at.due:
                row = results.due[next_due]
                next_due += 1
            else:
                break
            if decisions[row].status == UNDECIDED:
                _decide(book, rules, at, results, row, now)

        if any_anonymous:
            _learn_from_anonymous(book, rules, at, results, first_loss, now)

        while at.expiring < at.loss and losses[at.expiring].time + rules.window == now:
            loss = losses[at.expiring]
            if loss.status == HELD:
                book.keys[loss.key].first_held = loss.next
                at.open_losses -= 1
                _reject(at, results, loss, at.expiring, UNMATCHED_LOSS)
            at.expiring += 1


@inlined
def _next_instant(book: Book, rules: Any, at: Any, latest: int) -> int:
    decisions, losses, instant = book.decisions, book.losses, latest
    while at.closing < at.decision and decisions[at.closing].status != UNDECIDED:
        at.closing += 1
    while at.expiring < at.loss and losses[at.expiring].status != HELD:
        at.expiring += 1
    if at.decision < len(decisions):
        instant = min(instant, decisions[at.decision].time)
    if at.loss < len(losses):
        instant = min(instant, losses[at.loss].time)
    if at.closing < at.decision:
        instant = min(instant, decisions[at.closing].time + rules.window)
    if at.expiring < at.loss:
        instant = min(instant, losses[at.expiring].time + rules.window)
    return instant


@inlined
def _open_decision(book: Book, rules: Any, key: int, now: int) -> int:
    row = book.keys[key].decision
    return row if row != NONE and book.decisions[row].time + rules.window >= now else NONE


@inlined
def _open(book: Book, rules: Any, at: Any, results: Results, row: int) -> None:
    decision = book.decisions[row]
    if _open_decision(book, rules, decision.key, decision.time) != NONE:
        _reject(at, results, decision, row, DUPLICATE_DECISION)
        return
    learner, key = book.learners[decision.learner], book.keys[decision.key]
    learner.real_slots += 1
    decision.real_slot, decision.updates_before = learner.real_slots, learner.updates
    decision.status, decision.first_loss, decision.losses = UNDECIDED, NONE, 0
    key.decision = row
    _tell_opened(book, rules, at, results, row)
    while key.first_held != NONE:
        held = key.first_held
        key.first_held = book.losses[held].next
        at.open_losses -= 1
        _attach(book, rules, at, results, row, held)


@inlined
def _attach_or_hold(book: Book, rules: Any, at: Any, results: Results, row: int) -> None:
    loss = book.losses[row]
    decision_row = _open_decision(book, rules, loss.key, loss.time)
    if decision_row != NONE:
        _attach(book, rules, at, results, decision_row, row)
    else:
        _hold(book, at, row)


@inlined
def _hold(book: Book, at: Any, row: int) -> None:
    loss = book.losses[row]
    key = book.keys[loss.key]
    if key.first_held == NONE:
        key.first_held = row
    else:
        book.losses[key.last_held].next = row
    key.last_held = row
    loss.status, loss.next = HELD, NONE
    at.open_losses += 1


@inlined
def _attach(book: Book, rules: Any, at: Any, results: Results, decision_row: int, row: int) -> None:
    decision, loss = book.decisions[decision_row], book.losses[row]
    if decision.status == RELEASED:
        repeats = True
    elif loss.fingerprint == NONE:
        repeats = decision.losses > 0
    else:
        repeats = book.marks[loss.fingerprint] == decision_row
    if repeats:
        _reject(at, results, loss, row, DUPLICATE_LOSS)
        return
    _link(book, rules, at, results, decision_row, row)
    if rules.on_arrival and decision.losses == rules.probes:
        results.due[at.due] = decision_row
        at.due += 1


@inlined
def _link(book: Book, rules: Any, at: Any, results: Results, decision_row: int, row: int) -> None:
    decision, loss = book.decisions[decision_row], book.losses[row]
    if decision.first_loss == NONE:
        decision.first_loss = row
    else:
        book.losses[decision.last_loss].next = row
    decision.last_loss = row
    decision.losses = min(decision.losses + 1, rules.probes)
    loss.status, loss.next = ATTACHED, NONE
    at.open_losses += 1
    if loss.fingerprint != NONE:
        book.marks[loss.fingerprint] = decision_row
    if rules.watched:
        running, before = book.running[decision_row], _so_far(book, rules, decision_row)
        running.losses += 1
        if _replaces(rules, running.value, loss.value):
            running.value = loss.value
        elif rules.combine in (SUM, MEAN):
            running.value += loss.value
        _add_progress(book, rules, at, results, decision_row, before)
        now = max(decision.time, loss.time)
        _add_step(at, results, decision, decision_row, now, steps.ATTACHED)


@inlined
def _replaces(rules: Any, so_far: float, value: float) -> bool:
    return (
        np.isnan(so_far)
        or rules.combine == LAST
        or (rules.combine == MIN and value < so_far)
        or (rules.combine == MAX and value > so_far)
    )


@inlined
def _so_far(book: Book, rules: Any, row: int) -> float:
    running = book.running[row]
    return running.value / running.losses if rules.combine == MEAN else running.value


@inlined
def _decide(book: Book, rules: Any, at: Any, results: Results, row: int, now: int) -> None:
    """Update with a decision that is due, or reject it where it closes without its losses."""
    decision, update = book.decisions[row], at.updates
    probes, chosen, late = _combine(book, rules, decision, results.values, update)
    defaulted = probes < rules.probes and rules.has_missing
    complete = probes == rules.probes or defaulted
    if rules.watched:
        _add_progress(book, rules, at, results, row, _so_far(book, rules, row))
    loss_row = decision.first_loss
    while loss_row != NONE:
        loss = book.losses[loss_row]
        at.open_losses -= 1
        if complete:
            loss.status = GONE
            at.applied_losses += not loss.extra
        else:
            _reject(at, results, loss, loss_row, INCOMPLETE_PROBES)
        loss_row = loss.next
    if not complete:
        _reject(at, results, decision, row, NO_LOSS)
        _add_step(at, results, decision, row, now, steps.INCOMPLETE if probes else steps.NO_LOSS)
        return
    if defaulted:
        for probe in range(rules.probes):
            if np.isnan(results.values[update, probe]):
                results.values[update, probe] = rules.missing
    decision.status = RELEASED
    learner, numbers = book.learners[decision.learner], results.whole_numbers
    numbers[REAL_SLOT, update] = decision.real_slot
    numbers[DELAY, update] = learner.real_slots - decision.real_slot
    numbers[LAG, update] = learner.updates - decision.updates_before
    numbers[DECISION_TIME, update] = decision.event_time
    numbers[LOSS_TIME, update] = book.losses[decision.first_loss].event_time if probes else NONE
    results.codes[DECISION_ROW, update], results.codes[LOSS_ROW, update] = row, chosen
    _add_update(book, at, results, decision, row, now, defaulted, late)


@inlined
def _combine(book: Book, rules: Any, decision: Any, values: Array, update: int) -> Any:
    """Fill `values[update]`. Return how many probes have a loss, the loss that gave probe 0 its
    value, and whether any loss was late."""
    for probe in range(rules.probes):
        values[update, probe] = np.nan
    probes, chosen, late = 0, NONE, False
    row = decision.first_loss
    while row != NONE:
        loss = book.losses[row]
        so_far = values[update, loss.probe]
        late |= loss.time != loss.event_time
        probes += np.isnan(so_far)
        if _replaces(rules, so_far, loss.value):
            values[update, loss.probe] = loss.value
            chosen = row if loss.probe == 0 else chosen
        elif rules.combine in (SUM, MEAN):
            values[update, loss.probe] += loss.value
        row = loss.next
    if rules.combine == MEAN:
        for probe in range(rules.probes):
            count, row = 0, decision.first_loss
            while row != NONE:
                count += book.losses[row].probe == probe
                row = book.losses[row].next
            values[update, probe] /= count
    return probes, chosen, late


@inlined
def _learn_from_anonymous(
    book: Book, rules: Any, at: Any, results: Results, first_row: int, now: int
) -> None:
    # A source sends again what a starting state already holds. Equal rows are otherwise
    # separate events, so each preloaded row, which sorts first, cancels just one of its copies.
    copies_expected = 0
    for row in range(first_row, at.loss):
        loss = book.losses[row]
        if loss.key != NONE:
            continue
        if row == first_row or not _alike(loss, book.losses[row - 1]):
            copies_expected = 0
        if loss.fingerprint != NONE:
            repeats = book.marks[loss.fingerprint] == now
            book.marks[loss.fingerprint] = now
        else:
            repeats = copies_expected > 0 and not loss.preloaded
            copies_expected += loss.preloaded - repeats
        if repeats:
            _reject(at, results, loss, row, DUPLICATE_LOSS)
            continue
        update = at.updates
        loss.status = GONE
        at.applied_losses += 1
        results.values[update, 0] = loss.value
        results.whole_numbers[LAG, update] = NONE
        results.whole_numbers[LOSS_TIME, update] = loss.event_time
        results.codes[DECISION_ROW, update], results.codes[LOSS_ROW, update] = NONE, row
        if rules.watched:
            progress = results.progress[at.steps]
            progress.decided, progress.real_slot = now, 0
            progress.before = progress.after = np.nan
        _add_update(book, at, results, loss, ~row, now, loss.defaulted, False)


@inlined
def _alike(a: Any, b: Any) -> bool:
    unlogged = np.isnan(a.probability) and np.isnan(b.probability)
    same_chance = unlogged or a.probability == b.probability
    return a.learner == b.learner and a.arm == b.arm and a.value == b.value and same_chance


@inlined
def _add_update(
    book: Book,
    at: Any,
    results: Results,
    played: Any,
    row: int,
    now: int,
    defaulted: bool,
    late: bool,
) -> None:
    """`played` is the decision or the anonymous loss."""
    learner, update = book.learners[played.learner], at.updates
    learner.updates += 1
    results.whole_numbers[VIRTUAL_SLOT, update] = learner.updates
    results.whole_numbers[TIME, update] = now
    results.codes[LEARNER_CODE, update] = played.learner
    results.codes[KEY_CODE, update] = played.key
    results.codes[ARM_CODE, update] = played.arm
    results.probabilities[update] = played.probability
    results.flags[DEFAULTED, update] = defaulted
    results.flags[LATE, update] = late or played.time != played.event_time
    _add_step(at, results, played, row, now, update)
    at.updates += 1


@inlined
def _tell_opened(book: Book, rules: Any, at: Any, results: Results, row: int) -> None:
    if rules.watched:
        book.running[row].value, book.running[row].losses = np.nan, 0
        _add_progress(book, rules, at, results, row, np.nan)
    _add_step(at, results, book.decisions[row], row, book.decisions[row].time, steps.OPENED)


@inlined
def _add_progress(
    book: Book, rules: Any, at: Any, results: Results, row: int, before: float
) -> None:
    """For the step that is added next."""
    progress, decision = results.progress[at.steps], book.decisions[row]
    progress.decided, progress.real_slot = decision.time, decision.real_slot
    progress.before, progress.after = before, _so_far(book, rules, row)


@inlined
def _add_step(at: Any, results: Results, played: Any, row: int, now: int, update: int) -> None:
    step = results.steps[at.steps]
    step.time, step.update, step.row = now, update, row
    step.learner, step.arm, step.probability = played.learner, played.arm, played.probability
    at.steps += 1


@inlined
def _reject(at: Any, results: Results, rejected: Any, row: int, reason: int) -> None:
    rejected.status = GONE
    results.rejections[at.rejections] = row << REASON_BITS | reason
    at.rejections += 1


@compiled
def _sort(values: Array, size: int) -> None:
    values[:size].sort()


@compiled_in_place
def relink(book: Book, all_rules: Array, all_cursors: Array, results: Results) -> None:
    """Rebuild the keys and lists of a book that holds open rows alone, all of them seen."""
    rules, at = all_rules[0], all_cursors[0]
    at.decision, at.loss = len(book.decisions), len(book.losses)
    for row in range(at.decision):
        decision = book.decisions[row]
        decision.first_loss, decision.losses = NONE, 0
        book.keys[decision.key].decision = row
        if rules.watched and decision.status == UNDECIDED:
            _tell_opened(book, rules, at, results, row)
    for row in range(at.loss):
        decision_row = book.keys[book.losses[row].key].decision
        if decision_row == NONE:
            _hold(book, at, row)
        else:
            _link(book, rules, at, results, decision_row, row)
