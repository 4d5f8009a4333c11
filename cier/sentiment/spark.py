"""The paper's own ALS, from Spark MLlib, for data past one machine."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow
import torch

from cier.errors import UserError
from cier.sentiment.als import Factors, Ratings, Solver

_LOOPBACK = "127.0.0.1"


def check_spark() -> None:
    if find_spec("pyspark") is None:
        raise UserError('als.master needs Spark. In the checkout, run: pip install -e ".[spark]"')
    if not shutil.which("java") and "JAVA_HOME" not in os.environ:
        raise UserError("Spark needs Java 17 or later. Install it, or leave out als.master.")


@contextmanager
def spark_session(master: str) -> Iterator[Any]:
    check_spark()
    from pyspark.sql import SparkSession

    if SparkSession.getActiveSession():
        raise UserError(
            "A Spark session is already open here. Stop it, or pass it to spark_solver."
        )
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    is_local = master.startswith("local")
    with TemporaryDirectory(prefix="cier-spark-") as scratch:
        if is_local:
            settings |= {
                "spark.driver.host": _LOOPBACK,
                "spark.driver.bindAddress": _LOOPBACK,
                "spark.driver.memory": "4g",  # it is the only executor too
                "spark.checkpoint.dir": scratch,
            }
        try:
            session = (
                SparkSession.builder.appName("cier")
                .master(master)
                .config(map=settings)
                .getOrCreate()
            )
        except Exception as error:  # the JVM's errors arrive as several kinds
            cause = next((line for line in str(error).splitlines() if "Exception" in line), error)
            raise UserError(
                f"Spark did not start on {master}: {cause}. Check als.master."
            ) from error
        try:
            yield session
        finally:
            session.stop()


def spark_solver(session: Any) -> Solver:
    return partial(_fit, session)


def _fit(
    session: Any,
    ratings: Ratings,
    shape: tuple[int, int],
    rank: int,
    regularisation: float,
    iterations: int,
    seed: int,
) -> Factors:
    from pyspark.ml.recommendation import ALS

    columns = ratings.users.int(), ratings.items.int(), ratings.values.float()
    table = pyarrow.table([column.numpy() for column in columns], ["user", "item", "rating"])
    blocks = session.sparkContext.defaultParallelism
    model = ALS(
        rank=rank,
        regParam=regularisation,
        maxIter=iterations,
        nonnegative=True,
        seed=seed % 2**63,
        numUserBlocks=blocks,
        numItemBlocks=blocks,
    ).fit(session.createDataFrame(table))

    def dense(frame: Any, count: int) -> torch.Tensor:
        fitted, factors = frame.toArrow(), torch.zeros(count, rank)
        frame.unpersist()
        vectors = fitted["features"].combine_chunks().flatten().to_numpy()
        factors[torch.tensor(fitted["id"].to_numpy())] = torch.tensor(vectors).view(-1, rank)
        return factors

    return Factors(dense(model.userFactors, shape[0]), dense(model.itemFactors, shape[1]))
