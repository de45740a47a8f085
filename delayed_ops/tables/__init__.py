"""The forms in which rows travel between the layers, and helpers for Arrow and numpy."""
