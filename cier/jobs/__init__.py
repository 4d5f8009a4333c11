"""A job, its stages, and what the result of each depends on."""
