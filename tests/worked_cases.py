"""The worked examples under cases/."""

import argparse
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import fastavro
from delayed_ops.pipelines.options import settings

from delayed_ops import Config


@dataclass
class Case:
    folder: Path

    def __str__(self):
        return self.folder.name

    @cached_property
    def expected(self):
        return json.loads((self.folder / "expected.json").read_bytes())

    def rows(self, name):
        with (self.folder / f"{name}.avro").open("rb") as file:
            return list(fastavro.reader(file))

    @cached_property
    def _args(self):
        parser = argparse.ArgumentParser()
        settings.add_settings(parser)
        parser.add_argument("--until", type=settings.moment)
        return parser.parse_known_args(self.expected["options"])[0]

    @property
    def until(self):
        return self._args.until

    @property
    def config(self):
        outcome = "reward" if "reward" in self.rows("losses")[0] else "loss"
        return Config(outcome=outcome, **settings.given_settings(self._args))

    @property
    def arguments(self):
        """Those of `delayed-ops replay`, but for the output."""
        inputs = [f"--{name}={self.folder / name}.avro" for name in ("decisions", "losses")]
        return [*inputs, *self.expected["options"]]


CASES = [Case(folder) for folder in sorted((Path(__file__).parent / "cases").iterdir())]
