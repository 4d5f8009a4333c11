"""Great Expectations suites that gate training."""
