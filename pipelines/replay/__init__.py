"""The replay job: logs in, an output folder out."""
