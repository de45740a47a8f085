"""Taking a set of learners through time, without Beam."""
