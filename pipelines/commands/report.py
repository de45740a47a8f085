"""`delayed-ops report`."""

import argparse

from delayed_ops.pipelines.options.answers import add_run_arguments, evaluator_from

from delayed_ops.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(
        parser, control="the arm to compare the others with (control, else the leader)"
    )


def run(args: argparse.Namespace) -> int:
    from delayed_ops.report import write_report

    print(f"Wrote {printable(write_report(evaluator_from(args), args.show, args.control))}")
    return 0
