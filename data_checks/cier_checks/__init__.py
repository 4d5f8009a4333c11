"""Great Expectations suites that gate training."""

import sys

# Great Expectations imports Spark Connect if pyspark is installed. Without grpc, that import ends
# a notebook's or a `python -c` process in silence, so it is made to fail instead.
if "pyspark.sql.connect" not in sys.modules:
    sys.modules["pyspark.sql.connect"] = None  # type: ignore[assignment]
    try:
        import great_expectations  # noqa: F401
    finally:
        del sys.modules["pyspark.sql.connect"]
