"""The Beam transforms, thin over the core.

`intake` checks rows and packs them by key group, `cut_tracker` tells every group how far the
losses let it go, and `key_group` buffers, joins and learns. `operator` wires them together, and
`public` gives that the form that users' pipelines take.
"""

from delayed_ops.transforms.public import JoinDelayedLosses, LearnFromDelayedLosses, Outputs
from delayed_ops.transforms.state_files import WriteState

__all__ = ["JoinDelayedLosses", "LearnFromDelayedLosses", "Outputs", "WriteState"]
