"""A stream in one process, without Beam.

`loop` reads each `source` (`kafka`, `pubsub` or `folders`) into the `inbox`, asks the `clock` how
far it may go, has `learning` go there, and hands the outputs to `results`. What they all must
remember is committed together, in the `checkpoint`.
"""
