from delayed_ops.transforms.receipts import GatherReceipts as GatherNotes  # noqa: F401
from delayed_ops.transforms.receipts import Receipt as Note  # noqa: F401
from delayed_ops.transforms.receipts import receipt as note  # noqa: F401
