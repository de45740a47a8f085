"""One object for each family of learners, with all that differs between the families."""
