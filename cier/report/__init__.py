"""From the results of jobs to tables."""
