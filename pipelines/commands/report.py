"""`delayed-ops report`."""

import argparse

from delayed_ops.pipelines.commands.evaluate import add_run_arguments

from delayed_ops.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from delayed_ops.evaluation import Evaluator, Run
    from delayed_ops.report import write_report

    print(f"Wrote {printable(write_report(Evaluator(Run(args.folder)), args.show))}")
    return 0
