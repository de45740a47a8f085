"""The contextual learner against Vowpal Wabbit."""
