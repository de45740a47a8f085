"""The operator's streaming tests again, on Prism."""

import pytest

from tests import running, test_streams
from tests.runners.jobs import on
from tests.test_streams import *  # noqa: F403

pytestmark = pytest.mark.runners

# It fails bundles on purpose, and Prism retries none.
del test_retries_and_moves_change_no_result  # noqa: F821
# It counts firings, which Beam leaves open. Prism hands a key its elements and timers in the
# order of their times, so the news that the watermark has jumped can wait behind every tick.
del test_a_backlog_is_learned_many_ticks_at_a_time  # noqa: F821


@pytest.fixture(autouse=True)
def on_prism(prism, monkeypatch):
    run = running.run

    def run_on_prism(build, runner=None, flags=()):
        return run(build, "PortableRunner", [*flags, *on(prism)])

    for module in (running, test_streams):
        monkeypatch.setattr(module, "run", run_on_prism)
