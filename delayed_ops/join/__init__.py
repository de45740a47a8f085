"""The join. Rows pass the `checks`, are `waiting` for their time, and meet in `join_loop`."""
