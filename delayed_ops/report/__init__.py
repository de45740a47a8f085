"""`report.html`: one page about a run, with no script and nothing to fetch.

`timeline`, `rows`, `delays` and `learners` each work out one section, `axes` places marks in the
charts, and `page` fills the templates.
"""

from delayed_ops.report.page import write_report

__all__ = ["write_report"]
