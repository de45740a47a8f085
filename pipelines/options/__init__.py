"""The command line's options that several commands share."""
