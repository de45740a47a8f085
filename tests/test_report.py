"""`delayed-ops report`: its numbers, and the page as Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from delayed_ops.pipelines.cli import main

from delayed_ops.evaluation import Run
from delayed_ops.io.outputs import read_output
from delayed_ops.report.delays import Delays
from delayed_ops.report.learners import histories
from delayed_ops.times import SECOND, to_micros
from tests.test_evaluate import BOX, RANDOM_OPTIONS, convex_log, random_log, replayed

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "</title></svg><b id=injected>",
    "{{ 7 * 7 }} &amp; {% raw %}",
]
# The report may run no script, so a page around it looks inside.
INSPECTOR = """<body><script>
function inspect(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  const share = (line, y) => 100 - line.getPointAtLength(y * line.getTotalLength()).y;
  const seen = {
    text: page.body.innerText,
    headings: all("h3 bdi").map(name => name.textContent),
    legend: all(".legend bdi").map(name => name.textContent),
    foreign: all("script, img, iframe, #injected, [src], [href]:not([href='data:,'])").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    lastHeights: all("article .line").map(line => share(line, 1)),
    chartWidths: all(".chart svg").map(chart => box(chart).width),
    intervals: all(".estimates .interval").map(bar => [box(bar).left, box(bar).right]),
    overflow: [1200, 390].map(width => {
      frame.width = width;
      return page.documentElement.scrollWidth - page.documentElement.clientWidth;
    }),
  };
  document.body.innerHTML = "<pre></pre>";
  document.body.firstChild.textContent = JSON.stringify(seen);
}
</script><iframe src="report.html" width="1200" height="900" onload="inspect(this)"></iframe>"""


def report(folder, *options):
    assert main(["report", str(folder), *options]) == 0
    return (folder / "report.html").read_text(encoding="utf-8")


def words(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", page)).split())


def in_browser(folder):
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    (folder / "inspector.html").write_text(INSPECTOR)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files"""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    places = [f"--user-data-dir={folder / 'profile'}", (folder / "inspector.html").as_uri()]
    command = [CHROMIUM, *flags.split(), *as_root, *places]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search(r"(?s)<body><pre>(.*)</pre>", dom)[1]))
    assert (seen["foreign"], seen["fetched"], seen["overflow"]) == (0, 0, [0, 0])
    assert all(width > 300 for width in seen["chartWidths"])
    return seen


def delays_of(folder):
    run = Run(folder)
    delays = Delays(run, has_unmatched=True)
    for table in run.slots(delays.columns):
        delays.add(table)
    delays.finish()
    return delays


@pytest.mark.parametrize("options", [["--missing=skip"], ["--missing=0", "--format=avro"]])
def test_delays_reach_beyond_the_window(tmp_path, options):
    served = {"quick": 0, "edge": 0, "slow": 0, "twice": 0, "early": 100, "reused": 0, "none": 0}
    decisions = [{"decision_id": name, "t": t, "arm": "a"} for name, t in served.items()]
    decisions += [{"decision_id": "reused", "t": 1000, "arm": "a"}]
    came = [
        *[("quick", 2), ("edge", 60), ("early", 95)],  # within the window
        *[("slow", 250), ("reused", 1100)],  # beyond it, by 250 s and 100 s
        *[("twice", 10), ("twice", 500), ("slow", 400)],  # the last two are not first losses
        *[("stranger", 50), ("pending", 4000)],
    ]
    losses = [{"decision_id": name, "t": t, "reward": 1} for name, t in came]
    losses += [{"learner_id": "other", "decision_id": "none", "t": 70, "reward": 1}]
    decisions, losses = ([{"learner_id": "x"} | r for r in rows] for rows in (decisions, losses))
    folder = replayed(tmp_path, decisions, losses, "--window=60", *options)

    delays, gaps = delays_of(folder), np.array([2, 5, 10, 60, 100, 250]) * SECOND
    assert delays.caught(gaps).tolist() == (delays.caught(gaps - 1) + 1).tolist() == [*range(1, 7)]
    assert (delays.missed, delays.repeats, delays.untraced, delays.early) == (2, 2, 2, 1)
    text = words(report(folder))
    assert "30s 3 37.5% 1m (this run) 4 50.0% 2m 5 62.5% 5m 6 75.0%" in text
    assert "losses 11 4 1 6" in text and "unmatched_loss loss 6" in text
    assert "pending (1)" in text and "no evaluation, because none of the" in text


def test_many_unmatched_losses_are_traced_by_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("delayed_ops.report.delays._MOST_TRACED", 1000)
    decisions = [{"decision_id": t, "t": t, "arm": "a"} for t in range(2000)]
    losses = [{"decision_id": t, "t": t + 50, "reward": 1} for t in range(4000)]
    delays = delays_of(replayed(tmp_path, decisions, losses, "--window=9"))
    assert delays.stride == 4
    assert (delays.missed, delays.untraced) == pytest.approx((2000, 1991), rel=0.15)


def test_histories_are_the_published_policies(tmp_path, monkeypatch):
    monkeypatch.setattr("delayed_ops.report.learners._SAMPLES", 9)
    folder = replayed(tmp_path, *random_log(), *RANDOM_OPTIONS)
    rows, names = read_output(folder, "policies").to_pylist(), ["web", "mail"]
    ends = [to_micros(pick(row["as_of"] for row in rows)) for pick in (min, max)]
    for name, history in zip(names, histories(Run(folder), pa.array(names), *ends), strict=True):
        own = {to_micros(row["as_of"]): row for row in rows if row["learner_id"] == name}
        assert (len(history.times), history.times[-1]) == (9, max(own))
        for time, shares in zip(history.times, history.values, strict=True):
            published = dict(zip(own[time]["arms"], own[time]["probabilities"], strict=True))
            assert shares.tolist() == [published.get(arm, 0) for arm in history.names]


def test_a_hole_in_the_feed_is_drawn(tmp_path):
    decisions = [{"decision_id": t, "t": t, "arm": "a"} for t in range(1000)]
    clicks = [{"decision_id": t, "t": t, "reward": 1} for t in range(1010) if not 400 <= t < 700]
    page = report(replayed(tmp_path, decisions, clicks, "--window=9"))
    of_decisions, of_outcomes, of_means = re.findall(r'class="trace" d="(.*?)"', page)
    for line, expected in (
        (of_decisions, []),
        (of_outcomes, [*range(41, 71)]),
        (of_means, [48, 54, 60, 66]),
    ):
        at_zero = [round(float(x)) for x in re.findall(r"V100\.0H([\d.]+)", line)]
        assert at_zero == expected


def test_names_stay_text_and_the_charts_show_the_result(tmp_path):
    good, *others = HOSTILE
    losses = [
        {"t": t, "learner_id": good, "arm": arm, "reward": int(arm == good), "probability": 0.25}
        for t, arm in enumerate(HOSTILE * 300)
    ]
    losses += [{"t": 1, "learner_id": others[0], "decision_id": others[1], "arm": "a", "reward": 9}]
    folder = replayed(tmp_path, None, losses, "--max-invalid=0").rename(tmp_path / "<img src=x>")
    report(folder)
    seen = in_browser(folder)
    assert seen["headings"] == [good]
    assert seen["legend"][0] == good and sorted(seen["legend"]) == sorted(HOSTILE)
    assert "The policy is not to be trusted" in seen["text"] and others[0] in seen["text"]
    assert "Learned against logged: better" in seen["text"]
    order = [f"{good} wins", "against an even split", "Outcomes over time", "every row went"]
    assert sorted(order, key=seen["text"].index) == order
    assert sorted(seen["lastHeights"]) == pytest.approx([0, 0, 0, 100], abs=2)
    logged, learned, uniform = seen["intervals"]
    assert logged == uniform and logged[0] < logged[1] < learned[0] < learned[1]


def test_many_learners_and_arms_make_a_small_page(tmp_path):
    rows = [("w" * 500, f"{'long' * 50}-{i % 1000}") for i in range(3000)]
    rows += [(f"shop-{i}", "a\u202eb") for i in range(20_000)]
    losses = [
        {"t": t, "learner_id": learner, "arm": arm, "loss": t % 3 / 2, "probability": 0.001}
        for t, (learner, arm) in enumerate(rows)
    ]
    folder = replayed(tmp_path, None, losses)
    chosen = words(report(folder, "--show", "shop-19999"))
    assert "shop-19999" in chosen and "www" not in chosen
    assert len(report(folder)) < 300_000
    seen = in_browser(folder)
    assert len(seen["headings"]) == 12 and seen["headings"][0].startswith("www")
    assert "994 more" in seen["text"] and "20,001 too thin" in seen["text"]
    assert seen["legend"][-1] == r"a\u202eb"


def test_a_convex_run_shows_its_point(tmp_path):
    folder = replayed(tmp_path, *convex_log(), "--window=9", *BOX)
    text = words(report(folder))
    (final,) = [row for row in read_output(folder, "policies").to_pylist() if row["final"]]
    assert "x1 : {:.4g} x2 : {:.4g}".format(*final["point"]) in text
    assert "a convex learner cannot be evaluated" in text and "first probe" in text


@pytest.mark.parametrize(
    ("decisions", "losses", "expected"),
    [
        (None, [{"t": 0, "arm": "a", "loss": 7}], "No learner has a policy"),
        ([], [], "No learner has a policy"),
        (
            [{"t": 0, "decision_id": 1, "arm": "a"}],
            [{"t": 1, "decision_id": 2, "learner_id": "other", "loss": 1}],
            "No loss could be traced",
        ),
    ],
)
def test_runs_without_updates(tmp_path, decisions, losses, expected):
    text = words(report(replayed(tmp_path, decisions, losses, "--window=9")))
    assert expected in text and "not to be trusted" in text


@pytest.mark.parametrize(
    ("window", "delay", "table"),
    [("0", 0, "0s (this run) 1 100%"), ("90d", 2, "1s 0 0% 3s 1 100% 90d (this run) 1 100%")],
)
def test_extreme_windows(tmp_path, window, delay, table):
    decision = {"t": 0, "decision_id": 1, "arm": "a", "probability": 1}
    folder = replayed(
        tmp_path, [decision], [decision | {"t": delay, "loss": 1}], "--window", window
    )
    assert table in words(report(folder))
