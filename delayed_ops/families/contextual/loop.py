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
    SAMPLE_WORDS,
    SCORES,
    STAGES,
    State,
)
from delayed_ops.serving.contextual import (
    CONSTANT,
    CONSTANT_KEY,
    FARTHEST,
    LEAST_WEIGHT,
    NO_SLOT,
    TAIL,
    UNKNOWN,
)
from delayed_ops.serving.features import ARM, ARM_FIELD, KINDS, MASK, MAX_TEXTS, MIX, NUMBER, ONE
from delayed_ops.tables.arrays import Array
from delayed_ops.tables.steps import ATTACHED, OPENED

# A term of the request at hand. `mean` and `variance` are of a candidate's term's effect.
ACTIVE = np.dtype(
    [
        ("key", "i8"),
        ("x", "f8"),
        ("mean", "f8"),
        ("variance", "f8"),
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
    [("silence", "f8"), ("exploration", "f8"), ("least_share", "f8"), ("score", "?")],
    align=True,
)
ALARM = 12.0  # the log of the odds at which outcomes are taken to have changed
_DROP = 0.3  # in log-odds, that the alarm looks for
_AGE_EDGES = np.append(0, 1e3 * 1.6 ** np.arange(AGE_BUCKETS))  # in microseconds
_GOLDEN = (5**0.5 - 1) / 2
_END = (1 << END_BITS) - 1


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
def _as_term(table: Array, word: int) -> Any:
    """Its key, value, group and slot. The value is 0 for a number whose scale is not known."""
    field = word >> 32
    if field % KINDS == NUMBER:
        known = table[_place(table, field)]
        if known.gain:
            offset = (np.uint32(word).view(np.float32) - known.centre) / known.width
            x = math.copysign(math.log(abs(offset) + math.sqrt(offset * offset + 1)), offset)
            x = min(max((x - known.shift) * known.gain, -FARTHEST), FARTHEST)
            return field, x, known.group, known.slot
        if word & MASK != ONE or len(table) == 1:
            return field, 0.0, np.int32(UNKNOWN), np.int32(NO_SLOT)
    key = (field * MIX + (word & MASK)) & MASK
    known = table[_place(table, key)]
    if known.key:
        return key, 1.0, known.group, known.slot
    known = table[_place(table, field)]
    return key, 1.0, known.group if known.key else np.int32(UNKNOWN), np.int32(NO_SLOT)


@inlined
def _set(term: Any, key: int, x: float, group: int, slot: int) -> None:
    term.key, term.x, term.group, term.slot = key, x, group, slot


@inlined
def _add_scaled(
    target: Array, at: int, source: Array, start: int, factor: float, size: int
) -> None:
    for step in range(np.uint64(size)):
        target[np.uint64(at) + step] += factor * source[np.uint64(start) + step]


@compiled_in_place
def column_values(state: State, work: Work, words: Array, starts: Array, out: Array) -> None:
    for row, start in enumerate(starts):
        _take_context(state, work, words, start)
        for column in range(out.shape[1]):
            out[row, column] = work.values[column]


@compiled_in_place
def _take_context(state: State, work: Work, words: Array, start: int) -> None:
    """Also begin the list of the candidates' terms with the constant."""
    counts, values, columns = work.counts[0], work.values, state.columns
    counts.stamp += 1
    values[: len(columns)] = 0
    values[0], dense, rare = 1, 0, 0
    for word in words[start + 1 : start + (words[start] & _END)]:
        key, x, group, slot = _as_term(state.context_terms, word)
        if slot != NO_SLOT:
            values[slot] += x
        elif x and rare < MAX_TEXTS:
            _set(work.rare[rare], key, x, group, slot)
            rare += 1
    for column in state.kernel_columns:
        values[column] = 0
    for column in range(len(columns)):
        if values[column]:
            _set(
                work.dense[dense],
                columns[column].key,
                values[column],
                columns[column].group,
                column,
            )
            dense += 1
    kernels, distances = len(state.kernel_columns), work.spread
    distances[:kernels] = 0
    for number, column in enumerate(state.kernel_inputs):
        value, centres = values[column], state.centres[number]
        for kernel in range(np.uint64(kernels)):
            distances[kernel] += (value - centres[kernel]) ** 2
    for kernel, column in enumerate(state.kernel_columns):
        values[column] = math.exp(-state.clock[0].kernel_scale * distances[kernel])
        _set(work.dense[dense + kernel], 0, values[column], 0, column)
    counts.plain, counts.dense, counts.rare = dense, dense + kernels, rare
    _set(work.terms[0], CONSTANT_KEY, 1.0, CONSTANT, 0)
    _weigh(state, work, 0, 1)


@inlined
def _cross(state: State, of_context: Any, of_arm: Any) -> Any:
    """Its place, prior variance, mean and variance."""
    at = _place(state.crosses, of_context.key << 32 | of_arm.key)
    prior, cross = state.priors[of_context.group, of_arm.group], state.crosses[at]
    variance = prior / (1 + prior * cross.precision)
    return at, prior, cross.pull * variance, variance


@compiled_in_place
def _weigh(state: State, work: Work, start: int, end: int) -> None:
    """Work out what these terms of candidates add to the log-odds, for each unit of theirs."""
    counts, size = work.counts[0], len(state.columns)
    for term in work.terms[start:end]:
        mean = variance = 0.0
        if term.slot == NO_SLOT:
            for other in work.dense[: counts.plain]:
                _, _, own_mean, own_variance = _cross(state, other, term)
                mean, variance = mean + other.x * own_mean, variance + other.x**2 * own_variance
        elif work.effects[term.slot].key == counts.stamp:
            term.mean, term.variance = (
                work.effects[term.slot].mean,
                work.effects[term.slot].variance,
            )
            continue
        else:
            at, covariance = term.slot * size, state.covariances[term.slot].reshape(-1)
            work.spread[at : at + size] = 0
            for other in work.dense[: counts.dense]:
                _add_scaled(work.spread, at, covariance, other.slot * size, other.x, size)
            for other in work.dense[: counts.dense]:
                mean += other.x * state.means[term.slot, other.slot]
                variance += other.x * work.spread[at + other.slot]
        for other in work.rare[: counts.rare]:
            _, _, own_mean, own_variance = _cross(state, other, term)
            mean, variance = mean + own_mean, variance + own_variance
        term.mean, term.variance = mean, variance
        if term.slot != NO_SLOT:
            effect = work.effects[term.slot]
            effect.key, effect.mean, effect.variance = counts.stamp, mean, variance


@inlined
def _add_term(state: State, work: Work, candidate: Any, word: int) -> None:
    key, x, group, slot = _as_term(state.arm_terms, word)
    if slot != NO_SLOT:
        key, group = state.blocks[slot].key, state.blocks[slot].group
    for term in work.terms[candidate.start : candidate.end]:
        if term.key == key:
            term.x += x
            return
    if x:
        _set(work.terms[candidate.end], key, x, group, slot)
        candidate.end += 1


@compiled_in_place
def _take_candidates(state: State, work: Work, words: Array, start: int, all_of_them: bool) -> int:
    """The arm served comes first. Return how many there are."""
    header, count = words[start], 0
    end = header >> 2 * END_BITS & (4 * _END + 3) if all_of_them else header >> END_BITS & _END
    first = start + (header & _END)
    known = len(state.arms[: state.clock[0].arms]) if all_of_them and header & NO_CANDIDATES else 0
    for at in range(first, start + end + known):
        word = (
            words[at] if at < start + end else ARM_FIELD << 32 | state.arms[at - start - end].hash
        )
        if (word >> 32) % KINDS == ARM:
            if at > first and word == words[first]:
                continue
            candidate = work.candidates[count]
            candidate.start = candidate.end = work.candidates[count - 1].end if count else 1
            candidate.hash, count = word & MASK, count + 1
        _add_term(state, work, work.candidates[count - 1], word)
    _weigh(state, work, 1, work.candidates[count - 1].end)
    for candidate in work.candidates[:count]:
        candidate.mean = candidate.variance = 0.0
        for term in work.terms[candidate.start : candidate.end]:
            candidate.mean += term.x * term.mean
            candidate.variance += term.x**2 * term.variance
    return count


@inlined
def _expected(work: Work, candidate: Any) -> Any:
    """The reward, and how far its uncertainty flattens the logistic curve."""
    flattening = 1 / math.sqrt(1 + math.pi / 8 * (candidate.variance + work.terms[0].variance))
    return 1 / (1 + math.exp(-flattening * (candidate.mean + work.terms[0].mean))), flattening


@compiled_in_place
def choose(state: State, work: Work, words: Array, start: int) -> int:
    """Give each candidate its chance, as `serving.contextual` does. Return how many there are."""
    _take_context(state, work, words, start)
    candidates = work.candidates[: _take_candidates(state, work, words, start, True)]
    leader, rules, total = candidates[0], work.rules[0], 0.0
    for number in range(1, len(candidates)):
        if candidates[number].mean > leader.mean:
            leader = candidates[number]
    for candidate in candidates:
        variance = candidate.variance + leader.variance
        for term in work.terms[candidate.start : candidate.end]:
            for other in work.terms[leader.start : leader.end]:
                if term.key == other.key:
                    variance -= 2 * term.x * other.x * term.variance
        errors = (leader.mean - candidate.mean) / (
            rules.exploration * math.sqrt(abs(variance) + 1e-12)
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


@compiled_in_place
def teach(state: State, work: Work, words: Array, start: int, reward: float, taught: float) -> None:
    """One step of assumed-density filtering. Where the example was `taught` another reward
    before, the means move by the difference, and nothing becomes more certain."""
    clock, counts, size = state.clock[0], work.counts[0], len(state.columns)
    _take_context(state, work, words, start)
    _take_candidates(state, work, words, start, False)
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
    evidence = -_DROP * weight * error - _DROP**2 / 2 * curvature
    clock.shortfall = max(clock.shortfall + evidence, 0)

    for term in work.terms[: served.end]:
        if term.slot != NO_SLOT:
            at, covariance = term.slot * size, state.covariances[term.slot].reshape(-1)
            _add_scaled(state.means[term.slot], 0, work.spread, at, slope * term.x, size)
            # Scaled by the root, so that the covariance stays symmetric to the last bit.
            root = math.sqrt(curvature) * term.x
            for row in range(size):
                work.spread[at + row] *= root
            for row in range(size if root else 0):
                _add_scaled(covariance, row * size, work.spread, at, -work.spread[at + row], size)
        for number in range(counts.rare + counts.plain * (term.slot == NO_SLOT)):
            other = work.rare[number] if number < counts.rare else work.dense[number - counts.rare]
            at, prior, mean, variance = _cross(state, other, term)
            cross, x = state.crosses[at], other.x * term.x
            if not cross.key:
                if 8 * clock.crosses >= 7 * len(state.crosses):
                    continue
                cross.key, clock.crosses = other.key << 32 | term.key, clock.crosses + 1
            cross.context, cross.arm = other.group, term.group
            cross.precision += x * x * curvature / max(1 - variance * x * x * curvature, 0.1)
            cross.pull = (mean + variance * x * slope) * (1 / prior + cross.precision)


@inlined
def _find_arm(state: State, arm: int) -> int:
    low, high = 0, state.clock[0].arms
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if state.arms[middle].hash < arm else (low, middle)
    return low


@compiled_in_place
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
        _take_context(state, work, words, start)
        _take_candidates(state, work, words, start, False)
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
    crowded = 2 * clock.crosses > len(state.crosses)
    return crowded or clock.decisions >= clock.next_tuning or clock.shortfall > ALARM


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


@compiled_in_place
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
