"""From what a user names as a dataset to its contents."""

from collections.abc import Iterable
from pathlib import Path

from cier.data.dataset import RECORDS, Dataset
from cier.data.published import REVIEWS, read_published
from cier.data.sample import SAMPLE_NAME, synthetic_sample
from cier.errors import UserError


def load_dataset(source: str, with_reviews: bool = False) -> Dataset:
    """`source` is a dataset's folder, or the built-in sample's name."""
    if source == SAMPLE_NAME:
        return synthetic_sample()
    folder = _dataset_folder(source)
    if (folder / REVIEWS).exists():
        return read_published(folder)
    return Dataset.open(folder, with_reviews)


def name_sources(sources: Iterable[str]) -> dict[str, str]:
    """Each distinct source by its folder's name, with its parents' where that is not unique."""
    paths = dict.fromkeys(
        Path(source) if source == SAMPLE_NAME else _dataset_folder(source).resolve()
        for source in sources
    )
    named = {}
    for path in paths:
        depth = 1
        while any(other != path and other.parts[-depth:] == path.parts[-depth:] for other in paths):
            depth += 1
        named[str(Path(*path.parts[-depth:]))] = str(path)
    return named


def _dataset_folder(source: str) -> Path:
    path = Path(source).expanduser()
    if path.name == REVIEWS and path.is_file():
        return path.parent
    if not path.exists():
        raise UserError(f"The dataset {path} does not exist. Give the path of a dataset's folder.")
    if not _is_dataset(path):
        inside = ", ".join(find_datasets(path))
        hint = f" It contains these datasets: {inside}" if inside else ""
        raise UserError(
            f"{path} is not a dataset. Give the folder that holds {REVIEWS} and the split folders "
            f"1, 2, ..., or make one from a file of reviews with `cier prepare`.{hint}"
        )
    return path


def find_datasets(root: Path) -> list[str]:
    """The datasets in a folder, down to the depth of the published Amazon/MoviesAndTV."""
    candidates = [root, *sorted([*root.glob("[!.]*"), *root.glob("[!.]*/[!.]*")])]
    return [str(folder) for folder in candidates if _is_dataset(folder)]


def _is_dataset(folder: Path) -> bool:
    return (folder / REVIEWS).is_file() or (folder / RECORDS).is_file()
