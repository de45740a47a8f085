from delayed_ops.transforms.local import DoFn as LeanDoFn  # noqa: F401
