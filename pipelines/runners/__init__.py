"""Running a job on one of Beam's runners."""
