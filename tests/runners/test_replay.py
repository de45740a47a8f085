"""The worked cases on real runners."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from delayed_ops import LearnFromDelayedLosses, load_policies
from delayed_ops.io.outputs import read_output
from tests import compare
from tests.runners.backlog import LONG_AGO, SETTINGS, make_log
from tests.runners.jobs import on
from tests.running import replay, run_bounded
from tests.test_cases import assert_folder_is_expected
from tests.test_user_pipelines import CLICKS, JOINED, SHOPS, values
from tests.worked_cases import CASES

# As a job ends, Flink hangs up on the workers' threads.
pytestmark = [
    pytest.mark.runners,
    pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_flink_at_parallelism_two(case, flink, tmp_path):
    assert replay(*case.arguments, "--output", tmp_path, *on(flink), "--parallelism=2") == 0
    assert_folder_is_expected(case, tmp_path)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_prism(case, prism, tmp_path):
    assert replay(*case.arguments, "--output", tmp_path, *on(prism)) == 0
    assert_folder_is_expected(case, tmp_path)


def test_the_contextual_learner_on_flink_gives_what_it_gives_locally(flink, tmp_path):
    chance, log = random.Random(0), make_log(LONG_AGO, 1500)
    for row in log["decisions"]:
        row["context"] = {"country": chance.choice(["DE", "FR"]), "age": chance.random()}
    arguments = [*SETTINGS, "--learner=contextual"]
    for name, rows in log.items():
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{name}.parquet")
        arguments.append(f"--{name}={tmp_path / name}.parquet")
    local, remote = tmp_path / "local", tmp_path / "flink"
    assert replay(*arguments, "--output", local) == 0
    assert replay(*arguments, "--output", remote, *on(flink), "--parallelism=2") == 0

    def chances(folder):
        return {
            (learner, country, arm): chance
            for learner, policy in load_policies(folder).items()
            for country in ("DE", "FR")
            for arm, chance in dict(
                policy.probabilities_for(list("abcd"), context={"country": country})
            ).items()
        }

    compare.assert_same_slots(read_output(remote, "slots"), read_output(local, "slots"))
    assert chances(remote) == pytest.approx(chances(local))
    assert len(set(chances(remote).values())) > 20  # so the context counts


def test_losses_without_a_learner_on_flink(flink):
    transform = LearnFromDelayedLosses({"window": 60, "key_groups": 4})
    flags = [*on(flink), "--parallelism=2"]
    assert values(run_bounded(transform, SHOPS, CLICKS, "PortableRunner", flags)) == JOINED


def test_losses_without_a_learner_on_prism(prism):
    transform = LearnFromDelayedLosses({"window": 60, "key_groups": 4})
    assert values(run_bounded(transform, SHOPS, CLICKS, "PortableRunner", on(prism))) == JOINED
