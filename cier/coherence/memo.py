"""Judging each text once: within a table, and across the jobs that share a folder."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cier.files import staged


def judged_once(
    judge: Callable[[list[str]], NDArray[np.float64]], texts: Sequence[str], folder: Path | None
) -> NDArray[np.float64]:
    """`folder` belongs to this judge. It holds hashes, not texts, and each call adds a file of
    its own, so that machines that share it need no lock.
    """
    if not texts:
        return judge([])
    hashes = [blake2b(text.encode(), digest_size=16).digest() for text in texts]
    asked = pl.DataFrame({"hash": hashes, "text": texts})
    new, known = asked.unique("hash", maintain_order=True), []
    if files := list(folder.glob("*.parquet")) if folder else []:
        kept = pl.scan_parquet(files, glob=False).join(new.lazy(), "hash", "semi")
        known.append(kept.unique("hash").collect(engine="streaming"))
        new = new.join(known[0], "hash", "anti", maintain_order="left")
    if len(new):
        known.append(new.select("hash", verdict=pl.Series(judge(new["text"].to_list()))))
        if folder:
            with staged(folder / f"{uuid4().hex}.parquet") as temporary:
                known[-1].write_parquet(temporary)
    verdicts = asked.join(pl.concat(known), "hash", "left", maintain_order="left")["verdict"]
    return verdicts.to_numpy()
