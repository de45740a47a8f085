"""The problems that regret is measured on: scenarios, and labelled data sets made into bandits."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from delayed_ops.simulation.contextual.worlds import SCENARIOS, World, fixed_arms

TICK = 100
CATALOGUE_HORIZON, SCENARIO_HORIZON, DATA_HORIZON = 100_000, 50_000, 20_000
# The rates of the right label's arm and of the others.
FORMS = {"exact": (1.0, 0.0), "clicks": (0.25, 0.03)}


def world_of(problem: str, seed: int, data: Path) -> World:
    """`problem` is a scenario, or NAME/FORM for a file NAME.csv.gz with a column `label`."""
    random = np.random.default_rng(seed)
    if problem in SCENARIOS:
        horizon = CATALOGUE_HORIZON if problem.startswith("catalogue") else SCENARIO_HORIZON
        return SCENARIOS[problem](horizon, random)
    name, form = problem.split("/")
    table = csv.read_csv(data / f"{name}.csv.gz")
    passes = -(-DATA_HORIZON // len(table))
    rows = np.concatenate([random.permutation(len(table)) for _ in range(passes)])[:DATA_HORIZON]
    table = table.take(rows).combine_chunks()
    labels = np.array(table["label"].cast(pa.string()).to_pylist())
    arms = np.unique(labels)
    rates = np.where(labels[:, None] == arms, *FORMS[form])
    return fixed_arms(table.drop_columns("label"), arms, rates, random)
