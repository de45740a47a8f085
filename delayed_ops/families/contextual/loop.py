"""The compiled loop that takes one contextual learner through its steps.

It is one file because numba's disk cache sees changes only in a function's own.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from delayed_ops.compiled import compiled_in_place, inlined
from delayed_ops.families.contextual.rows import END_BITS, NO_CANDIDATES
from delayed_ops.families.contextual.state import (
    AGE_BUCKETS,
    PRECISION,
    PULL,
    SAMPLE_WORDS,
    SCORES,
    STAGES,
    Rare,
    State,
)
from delayed_ops.serving.contextual import (
    CONSTANT,
    FARTHEST,
    LEAST_WEIGHT,
    NO_SLOT,
    OPTIMISM,
    SOFTNESS,
    TAIL,
    UNKNOWN,
)
from delayed_ops.serving.features import ARM_FIELD, KINDS, MASK, MAX_TEXTS, MIX, NUMBER, ONE
from delayed_ops.tables.arrays import Array
from delayed_ops.tables.steps import ATTACHED, OPENED

# A term of the request at hand. `mean` and `variance` are of a candidate's term's effect.
ACTIVE = np.dtype(
    [
        ("key", "i8"),
        ("x", "f8"),
        ("mean", "f8"),
        ("variance", "f8"),
        ("field", "i4"),
        ("row", "i4"),  # of a rare one, or -1
        ("group", "i4"),
        ("slot", "i4"),
    ],
    align=True,
)
CANDIDATE = np.dtype(
    [
        ("hash", "i8"),
        ("start", "i8"),
        ("end", "i8"),
        ("mean", "f8"),
        ("variance", "f8"),
        ("chance", "f8"),
        ("least", "f8"),
    ],
    align=True,
)
COUNTS = np.dtype([("plain", "i8"), ("dense", "i8"), ("rare", "i8"), ("stamp", "i8")], align=True)
RULES = np.dtype(
    [
        ("silence", "f8"),
        ("exploration", "f8"),
        ("least_share", "f8"),
        ("score", "?"),
    ],
    align=True,
)
ALARM = 7.0  # the log of the odds at which outcomes are taken to have changed
_DROP = 0.75  # the factor on the odds that the alarm looks for
_AGE_EDGES = np.append(0, 1e3 * 1.6 ** np.arange(AGE_BUCKETS))  # in microseconds
_GOLDEN = (5**0.5 - 1) / 2
_END, _KIND = (1 << END_BITS) - 1, KINDS - 1
_SERVED_ONLY, _ALL = np.False_, np.True_  # numba would compile a function anew for each literal
_u = np.uint64  # An unsigned index spares a check for negative ones.


class Work(NamedTuple):
    """The settings, and room that all learners share."""

    rules: Array
    share_arms: Array  # the hashes of the arms that `min_share` names
    shares: Array
    counts: Array
    values: Array  # of the context, by column
    dense: Array  # its terms that have a column: the plain ones, and then the kernels
    rare: Array
    terms: Array  # the constant, and then the candidates'
    candidates: Array
    effects: Array  # of each block's term, with the stamp of its request as the key
    spread: Array  # each block's covariance times `values`, end to end


class Stretch(NamedTuple):
    records: Array
    progress: Array
    losses: Array
    starts: Array  # in `words`, of the rows of the steps that open or are anonymous
    ends: Array
    words: Array
    scores: Array  # a row for each update


@inlined
def _place(table: Array, key: int) -> Any:
    """Where the key is, or the free place where it would go."""
    mask = np.uint64(len(table) - 1)
    at = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40) & mask
    while table[at].key != key and table[at].key != 0:
        at = at + np.uint64(1) & mask
    return at


@compiled_in_place
def find_places(table: Array, keys: Array, claim: bool, out: Array) -> None:
    for number, key in enumerate(keys):
        out[number] = at = _place(table, key)
        if claim:
            table[at].key = key


@inlined
def _as_term(table: Array, word: int, term: Any) -> None:
    """Its value is 0 for a number whose scale is not known."""
    term.field = field = word >> 32
    term.key, term.x = (field * MIX + (word & MASK)) & MASK, 1.0
    known = table[_place(table, field if field & _KIND == NUMBER else term.key)]
    if known.gain:
        offset = (np.uint32(word).view(np.float32) - known.centre) / known.width
        x = math.copysign(math.log(abs(offset) + math.sqrt(offset * offset + 1)), offset)
        term.x = min(max((x - known.shift) * known.gain, -FARTHEST), FARTHEST)
    else:
        if field & _KIND == NUMBER:
            term.x = word & MASK == ONE and len(table) > 1
            known = table[_place(table, term.key)]
        if known.key:
            term.x *= known.shift
        else:
            known = table[_place(table, field)]
    term.group = known.group if known.key else UNKNOWN
    term.slot = known.slot if known.key else NO_SLOT


@inlined
def _row_of(rare: Rare, key: int) -> int:
    known = rare.table[_place(rare.table, key)]
    return known.row if known.key else -1


@inlined
def _weight(rare: Rare, row: int, slot: int, prior: float) -> Any:
    """Its mean and its variance."""
    if row < 0:
        return 0.0, prior
    variance = prior / (1 + prior * rare.evidence[_u(row), _u(slot), PRECISION])
    return rare.evidence[_u(row), _u(slot), PULL] * variance, variance


@compiled_in_place
def column_values(state: State, work: Work, words: Array, starts: Array, out: Array) -> None:
    for row, start in enumerate(starts):
        _predict(state, work, words, start, _SERVED_ONLY)
        for column in range(out.shape[1]):
            out[row, column] = work.values[column]


@inlined
def _take_context(state: State, work: Work, words: Array, start: int) -> None:
    counts, values, columns = work.counts[0], work.values, state.columns
    counts.stamp += 1
    values[: len(columns)] = 0
    values[0], dense, rare = 1, _u(0), _u(0)
    for word in words[start + 1 : start + (words[start] & _END)]:
        term = work.rare[rare]
        _as_term(state.context_terms, word, term)
        if term.slot != NO_SLOT:
            values[_u(term.slot)] += term.x
        elif term.x and rare < MAX_TEXTS:
            term.row, rare = _row_of(state.rare_context, term.key), rare + _u(1)
    for column in range(_u(len(columns))):
        term = work.dense[dense]
        term.x, term.group, term.slot = values[column], columns[column].group, column
        dense += _u(values[column] != 0)
    kernels, distances = _u(len(state.kernel_columns)), work.spread
    distances[:kernels] = 0
    for number in range(_u(len(state.kernel_inputs))):
        value = values[_u(state.kernel_inputs[number])]
        for kernel in range(kernels):
            distances[kernel] += (value - state.centres[number, kernel]) ** 2
    for kernel in range(kernels):
        term = work.dense[dense + kernel]
        term.x = math.exp(-state.clock[0].kernel_scale * distances[kernel])
        term.slot = state.kernel_columns[kernel]
    counts.plain, counts.dense, counts.rare = dense, dense + kernels, rare
    for term in work.dense[counts.dense : counts.dense + 3]:  # `_weigh_block` goes by fours
        term.x, term.slot = 0.0, 0


@inlined
def _weigh_block(state: State, work: Work, block: Any) -> None:
    """Work out what a unit of its term adds to the log-odds."""
    counts, dense, spread, size = work.counts[0], work.dense, work.spread, _u(len(state.columns))
    at, covariances = block * size, state.covariances
    for column in range(size):
        spread[at + column] = 0
    for first in range(0, counts.dense, 4):
        a, b, c, d = (
            dense[_u(first)],
            dense[_u(first + 1)],
            dense[_u(first + 2)],
            dense[_u(first + 3)],
        )
        (ax, ar), (bx, br) = (a.x, _u(a.slot)), (b.x, _u(b.slot))
        (cx, cr), (dx, dr) = (c.x, _u(c.slot)), (d.x, _u(d.slot))
        for column in range(size):
            spread[at + column] += (
                ax * covariances[block, ar, column] + bx * covariances[block, br, column]
            ) + (cx * covariances[block, cr, column] + dx * covariances[block, dr, column])
    mean = variance = 0.0
    for other in dense[: counts.dense]:
        mean += other.x * state.means[block, _u(other.slot)]
        variance += other.x * spread[at + _u(other.slot)]
    for other in work.rare[: counts.rare]:
        prior = state.priors[_u(other.group), _u(state.blocks[block].group)]
        own_mean, own_variance = _weight(state.rare_context, other.row, block, prior)
        mean, variance = mean + own_mean, variance + own_variance
    effect = work.effects[block]
    effect.key, effect.mean, effect.variance = counts.stamp, mean, variance


@inlined
def _weigh(state: State, work: Work, term: Any) -> None:
    if term.slot != NO_SLOT:
        effect = work.effects[_u(term.slot)]
        if effect.key != work.counts[0].stamp:
            _weigh_block(state, work, _u(term.slot))
        term.mean, term.variance = effect.mean, effect.variance
        return
    row, mean, variance = _row_of(state.rare_arms, term.key), 0.0, 0.0
    for other in work.dense[: work.counts[0].plain]:
        prior = state.priors[_u(other.group), _u(term.group)]
        own_mean, own_variance = _weight(state.rare_arms, row, other.slot, prior)
        mean, variance = mean + other.x * own_mean, variance + other.x * other.x * own_variance
    term.row, term.mean, term.variance = row, mean, variance


@compiled_in_place
def _predict(state: State, work: Work, words: Array, start: int, all_of_them: Any) -> int:
    """Weigh the arm served, and maybe after it the others. Return how many there are."""
    _take_context(state, work, words, start)
    header, terms, count, used = words[start], work.terms, 0, _u(1)
    terms[0].key, terms[0].x, terms[0].group, terms[0].slot = 0, 1.0, CONSTANT, 0
    first = start + (header & _END)
    end = start + (
        header >> 2 * END_BITS & 4 * _END + 3 if all_of_them else header >> END_BITS & _END
    )
    known = state.clock[0].arms if all_of_them and header & NO_CANDIDATES else 0
    candidate = work.candidates[0]
    for at in range(first, end + known):
        word = words[_u(at)] if at < end else ARM_FIELD << 32 | state.arms[_u(at - end)].hash
        if word >> 32 == ARM_FIELD:
            if at > first and word == words[_u(first)]:
                continue
            candidate, count = work.candidates[_u(count)], count + 1
            candidate.hash, candidate.start = word & MASK, used
        term = terms[used]
        _as_term(state.arm_terms, word, term)
        if term.slot != NO_SLOT:
            term.key = -1 - term.slot
        for earlier in range(_u(candidate.start), used):
            if terms[earlier].key == term.key:
                terms[earlier].x, term.x = terms[earlier].x + term.x, 0.0
        candidate.end = used = used + _u(term.x != 0)
    for at in range(used):
        _weigh(state, work, terms[at])
    for candidate in work.candidates[:count]:
        mean = variance = 0.0
        for at in range(_u(candidate.start), _u(candidate.end)):
            term = terms[at]
            mean, variance = mean + term.x * term.mean, variance + term.x * term.x * term.variance
        candidate.mean, candidate.variance = mean, variance
    return count


@inlined
def _expected(work: Work, candidate: Any) -> Any:
    """The reward, and how far its uncertainty flattens the logistic curve."""
    flattening = 1 / math.sqrt(1 + math.pi / 8 * (candidate.variance + work.terms[0].variance))
    return 1 / (1 + math.exp(-flattening * (candidate.mean + work.terms[0].mean))), flattening


@compiled_in_place
def choose(state: State, work: Work, words: Array, start: int) -> int:
    """Give each candidate its chance, as `serving.contextual` does. Return how many there are."""
    candidates = work.candidates[: _predict(state, work, words, start, _ALL)]
    leader, rules, total, best = candidates[0], work.rules[0], 0.0, -np.inf
    for number in range(_u(len(candidates))):
        candidate = candidates[number]
        candidate.chance = candidate.mean + OPTIMISM * rules.exploration * math.sqrt(
            abs(candidate.variance)
        )
        if candidate.chance > best:
            leader, best = candidate, candidate.chance
    for candidate in candidates:
        variance = candidate.variance + leader.variance
        for at in range(_u(candidate.start), _u(candidate.end)):
            term, shared = work.terms[at], 0.0
            for other in range(_u(leader.start), _u(leader.end)):
                shared += work.terms[other].x * (term.key == work.terms[other].key)
            variance -= 2 * term.x * shared * term.variance
        errors = (best - candidate.chance) / (
            SOFTNESS * rules.exploration * math.sqrt(abs(variance) + 1e-12)
        )
        candidate.chance = math.exp(-errors * (TAIL + errors / 2)) + LEAST_WEIGHT
        total += candidate.chance
    for candidate in candidates:
        candidate.chance /= total
    if rules.least_share or len(work.shares):
        _lift(work, candidates)
    return len(candidates)


@compiled_in_place
def _lift(work: Work, candidates: Array) -> None:
    """As `serving.shares.with_min_share`."""
    for candidate in candidates:
        candidate.least = min(work.rules[0].least_share, 1 / len(candidates))
        for number, arm in enumerate(work.share_arms):
            if arm == candidate.hash:
                candidate.least = work.shares[number]
    scale, earlier = 1.0, 2.0
    while scale < earlier:
        lifted = rest = 0.0
        for candidate in candidates:
            is_low = candidate.chance * scale < candidate.least
            lifted, rest = lifted + is_low * candidate.least, rest + (not is_low) * candidate.chance
        earlier, scale = scale, (1 - lifted) / rest if rest else scale
    for candidate in candidates:
        candidate.chance = max(candidate.chance * scale, candidate.least)


@inlined
def _watch(clock: Any, expected: float, reward: float, taught: float, weight: float) -> None:
    """Two CUSUM tests for a change: that rewards have fallen, and that a constant would
    predict them better. The second counts half, as a young model is often no better."""
    successes, failures = reward - taught, taught - reward
    if np.isnan(taught):
        successes, failures, clock.examples = reward, 1 - reward, clock.examples + 1
        clock.usual += (expected - clock.usual) / min(clock.examples, 1000)
    lower = _DROP * expected / (1 - expected + _DROP * expected)
    fall = _log_ratio(lower, expected, successes, failures)
    clock.fallen = max(clock.fallen + weight * fall, 0)
    if not 0.5 < expected / clock.usual < 1.6:  # Nearer ones may be noise in a sound model.
        flattening = _log_ratio(clock.usual, expected, successes, failures)
        clock.flattened = max(clock.flattened + weight * flattening / 2, 0)


@inlined
def _log_ratio(other: float, expected: float, successes: float, failures: float) -> float:
    """Of the likelihoods. The cap keeps one surprise from raising the alarm."""
    ratio = successes * math.log(min(other / (expected + 1e-12), 4)) if successes else 0.0
    return ratio + (
        failures * math.log(min((1 + 1e-12 - other) / (1 + 1e-12 - expected), 4))
        if failures
        else 0.0
    )


@compiled_in_place
def teach(state: State, work: Work, words: Array, start: int, reward: float, taught: float) -> None:
    """One step of assumed-density filtering. Where the example was `taught` another reward
    before, the means move by the difference, and nothing becomes more certain."""
    clock, counts, size = state.clock[0], work.counts[0], _u(len(state.columns))
    _predict(state, work, words, start, _SERVED_ONLY)
    served = work.candidates[0]
    expected, flattening = _expected(work, served)
    # Amounts vary less than clicks of the same mean would, so each tells more.
    weight = min(1 + clock.inner_variance / (clock.squared_error + 1e-3), 1e3)
    error = reward - (expected if np.isnan(taught) else taught)
    curvature = flattening**2 * expected * (1 - expected)
    weight /= 1 + (weight - 1) * curvature * (served.variance + work.terms[0].variance)
    slope, curvature = weight * flattening * error, weight * curvature * np.isnan(taught)
    clock.squared_error += error**2
    clock.inner_variance += reward * (1 - reward)
    _watch(clock, expected, reward, taught, weight)

    for other in work.rare[: counts.rare]:
        other.row = _claim(state.rare_context, clock, 0, other)
    for term in work.terms[: served.end]:
        step, gain = slope * term.x, curvature * term.x * term.x
        if term.slot == NO_SLOT:
            row = _claim(state.rare_arms, clock, 1, term)
            for other in work.dense[: counts.plain * (row >= 0)]:
                prior, x = state.priors[_u(other.group), _u(term.group)], other.x
                _move(state.rare_arms, row, other.slot, prior, step * x, gain * x * x)
            continue
        block, spread, root = _u(term.slot), work.spread, math.sqrt(gain)
        at = block * size
        for column in range(size):
            state.means[block, column] += step * spread[at + column]
            spread[at + column] *= root  # so that the covariance stays symmetric to the last bit
        for row in range(size if gain else _u(0)):
            factor = spread[at + row]
            for column in range(size):
                state.covariances[block, row, column] -= factor * spread[at + column]
        for other in work.rare[: counts.rare]:
            if other.row >= 0:
                prior = state.priors[_u(other.group), _u(state.blocks[block].group)]
                _move(state.rare_context, other.row, block, prior, step, gain)


@inlined
def _claim(rare: Rare, clock: Any, side: int, term: Any) -> int:
    """The row of a term that is being taught, or -1 where there is no room just now."""
    known = rare.table[_place(rare.table, term.key)]
    if not known.key:
        if clock.rare_rows[side] == len(rare.evidence):
            return -1
        known.key, known.field, known.row = term.key, term.field, clock.rare_rows[side]
        clock.rare_rows[side] += 1
    known.last_taught = clock.decisions
    return known.row


@inlined
def _move(rare: Rare, row: int, slot: Any, prior: float, slope: float, curvature: float) -> None:
    mean, variance = _weight(rare, row, slot, prior)
    evidence = rare.evidence[_u(row), _u(slot)]
    evidence[PRECISION] += curvature / max(1 - variance * curvature, 0.1)
    evidence[PULL] = (mean + variance * slope) * (1 / prior + evidence[PRECISION])


@inlined
def _find_arm(state: State, arm: int) -> int:
    low, high = 0, state.clock[0].arms
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if state.arms[middle].hash < arm else (low, middle)
    return low


@inlined
def _note_served(state: State, arm: int, code: int) -> None:
    """Where there is no room, the arm that was served longest ago is forgotten."""
    clock, arms, at = state.clock[0], state.arms, _find_arm(state, arm)
    if at == clock.arms or arms[at].hash != arm:
        free = clock.arms
        if free == len(arms):
            free = 0
            for number in range(len(arms)):
                free = number if arms[number].last_served < arms[free].last_served else free
        clock.arms, at = min(clock.arms + 1, len(arms)), at - (free < at)
        direction = 1 if free < at else -1
        for number in range(free, at, direction):
            arms[number] = arms[number + direction]
        arms[at].hash, arms[at].code, arms[at].share = arm, code, 0.0
    arms[at].last_served = clock.decisions


@compiled_in_place
def _see(state: State, work: Work, stretch: Stretch, position: int, scores: Array) -> float:
    """Score a new request by what is known before it. Return its expected reward."""
    clock, words, start = state.clock[0], stretch.words, stretch.starts[position]
    clock.decisions += 1
    header = words[start]
    _note_served(state, words[start + (header & _END)] & MASK, stretch.records[position].arm)
    example, labels = header >> END_BITS & _END, header >> 2 * END_BITS & (4 * _END + 3)
    size, to = example + stretch.ends[position] - start - labels, clock.sample_words + 1
    if clock.decisions % clock.sample_stride == 0 and to + size <= SAMPLE_WORDS:
        for step in range(size):
            state.sample[to + step] = words[start + step + (labels - example) * (step >= example)]
        state.sample[to - 1] = size
        state.sample[to] = header & (1 << 2 * END_BITS) - 1 | example << 2 * END_BITS
        clock.sample_words, clock.sample_rows = to + size, clock.sample_rows + 1

    scored = work.rules[0].score
    if scored or clock.decisions % clock.sample_stride == 0:
        count = choose(state, work, words, start)
        scores[0], scores[2], scores[3] = work.candidates[0].chance, 0.0, 0.0
        for number, candidate in enumerate(work.candidates[:count]):
            loss = 1 - _expected(work, candidate)[0]
            scores[1] = scores[1] if number else loss
            scores[2] += candidate.chance * loss
            scores[3] += loss / count
            if clock.decisions % clock.sample_stride == 0:
                at = _find_arm(state, candidate.hash)
                if at < clock.arms and state.arms[at].hash == candidate.hash:
                    state.arms[at].share += candidate.chance
    else:
        _predict(state, work, words, start, _SERVED_ONLY)
    return _expected(work, work.candidates[0])[0]


@compiled_in_place
def _estimate_delays(state: State, work: Work, now: int) -> None:
    """Set each stage's age: that by which its share of all outcomes has come."""
    clock, rates = state.clock[0], work.spread
    arrived, total = clock.arrivals.sum(), 0.0
    if not arrived:
        return
    reached = passed = clock.next_slot  # the first slot that is younger than the bucket's end
    for bucket in range(AGE_BUCKETS):
        low = clock.oldest_slot
        while low < passed:
            middle = (low + passed) >> 1
            old = now - state.open[middle - clock.first_slot].time >= _AGE_EDGES[bucket + 1]
            low, passed = (middle + 1, passed) if old else (low, middle)
        # The second term keeps one outcome among a few old decisions from counting for much.
        total += clock.arrivals[bucket] / ((reached + passed) / 2 + clock.next_slot / arrived)
        rates[bucket], reached = total, passed
    bucket = 0
    for stage in range(STAGES):
        wanted = total * (stage + 0.5) / STAGES
        while rates[bucket] < wanted:
            bucket += 1
        before = rates[bucket - 1] if bucket else 0.0
        part = (wanted - before) / (rates[bucket] - before)
        clock.stage_ages[stage] = _AGE_EDGES[bucket] * (1 - part) + _AGE_EDGES[bucket + 1] * part


@inlined
def needs_tending(state: State) -> bool:
    clock = state.clock[0]
    crowded = 4 * clock.rare_rows[0] > 3 * len(state.rare_context.evidence) or 4 * clock.rare_rows[
        1
    ] > 3 * len(state.rare_arms.evidence)
    return (
        crowded
        or clock.decisions >= clock.next_tuning
        or max(clock.fallen, clock.flattened) > ALARM
    )


@compiled_in_place
def _age(state: State, work: Work, now: int) -> bool:
    """Teach silence for the decisions that have reached their stage's age. Say if all are done.

    A decision's stage is as good as random, so at any age the share of decisions that are counted
    as failures matches the share of successes that has come.
    """
    clock = state.clock[0]
    for stage in range(STAGES):
        for slot in range(max(clock.stage_slots[stage], clock.oldest_slot), clock.next_slot):
            decision = state.open[slot - clock.first_slot]
            if now - decision.time < clock.stage_ages[stage]:
                break
            clock.stage_slots[stage] = slot + 1
            if decision.stage == stage and np.isnan(decision.taught) and not decision.closed:
                decision.taught = work.rules[0].silence
                teach(state, work, state.open_words, decision.start, decision.taught, np.nan)
                if needs_tending(state):
                    return False
    return True


@inlined
def _open(state: State, work: Work, stretch: Stretch, position: int) -> None:
    clock, silence = state.clock[0], work.rules[0].silence
    decision, start = state.open[clock.next_slot - clock.first_slot], stretch.starts[position]
    expected = _see(state, work, stretch, position, decision.scores)
    decision.time, decision.start = stretch.records[position].time, clock.open_words
    decision.taught, decision.closed, decision.stage = np.nan, False, 0
    for word in stretch.words[start : start + (stretch.words[start] >> END_BITS & _END)]:
        state.open_words[clock.open_words] = word
        clock.open_words += 1
    clock.next_slot += 1
    if not np.isnan(silence):
        # Where an outcome is likely, silence so far says less, so the decision waits longer.
        draw, likely = clock.next_slot * _GOLDEN % 1, abs(expected - silence)
        decision.stage = min(int(STAGES * draw / (1 - likely * (1 - draw))), STAGES - 1)
        if clock.next_slot % 64 == 0:
            _estimate_delays(state, work, decision.time)


@compiled_in_place
def advance(state: State, work: Work, stretch: Stretch, positions: Array) -> int:
    """Take the steps at these positions until the learner needs tending. Return how many."""
    clock, silence = state.clock[0], work.rules[0].silence
    for done, position in enumerate(positions):
        step, progress = stretch.records[position], stretch.progress[position]
        if needs_tending(state) or not (np.isnan(silence) or _age(state, work, step.time)):
            return done
        if step.update == OPENED:
            _open(state, work, stretch, position)
        elif not progress.real_slot:
            _see(state, work, stretch, position, stretch.scores[step.update])
            reward = 1 - stretch.losses[step.update, 0]
            teach(state, work, stretch.words, stretch.starts[position], reward, np.nan)
        else:
            decision = state.open[progress.real_slot - clock.first_slot]
            reward = 1 - (stretch.losses[step.update, 0] if step.update >= 0 else progress.after)
            if step.update == ATTACHED and not np.isnan(silence):
                before = silence if np.isnan(progress.before) else 1 - progress.before
                bucket = np.searchsorted(_AGE_EDGES, step.time - decision.time, "right") - 1
                clock.arrivals[min(bucket, AGE_BUCKETS - 1)] += abs(reward - before)
                if reward == before:  # A logged 0, such as an impression, is no more than silence.
                    continue
            if not np.isnan(reward) and reward != decision.taught:
                teach(state, work, state.open_words, decision.start, reward, decision.taught)
                decision.taught = reward
            for number in range(len(SCORES) if step.update >= 0 else 0):
                stretch.scores[step.update, number] = decision.scores[number]
            decision.closed = step.update != ATTACHED
            while (
                clock.oldest_slot < clock.next_slot
                and state.open[clock.oldest_slot - clock.first_slot].closed
            ):
                clock.oldest_slot += 1
    return len(positions)
