import pytest

from delayed_ops.join import join
from delayed_ops.runtime import bag_journal, shard
from delayed_ops.state import codec
from delayed_ops.transforms import key_group, last_rounds, local


@pytest.fixture
def tiny_thresholds(monkeypatch):
    """Makes a small log take the paths of a large one: stretches, compaction, rounds, blobs."""
    monkeypatch.setattr(shard, "_STRETCH_ROWS", 16)
    monkeypatch.setattr(shard, "_SAMPLE_SPACING", 2)
    monkeypatch.setattr(join, "_COMPACTION_RATIO", 0)
    monkeypatch.setattr(join, "_COMPACTION_SLACK", 10)
    monkeypatch.setattr(last_rounds, "_ROUND_BYTES", 1000)
    monkeypatch.setattr(local, "ROWS_WORTH_A_THREAD", 20)
    monkeypatch.setattr(key_group, "_FIRING_BYTES", 1000)
    monkeypatch.setattr(bag_journal, "_SNAPSHOT_BYTES_A_STEP", 3000)
    monkeypatch.setattr(codec, "MAX_BLOB_BYTES", 2000)
