"""What makes a saved model's folder an MLflow model."""

from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, DataType

import cier
from cier.querying.answer import DEFAULT_TOP

_SIGNATURE = ModelSignature(
    inputs=Schema(
        [
            ColSpec("string", "user"),
            ColSpec("string", "item", required=False),
            ColSpec("double", "at_rating", required=False),
            ColSpec("double", "given_rating", required=False),
            ColSpec("string", "text", required=False),
        ]
    ),
    outputs=Schema(
        [
            ColSpec("string", "user"),
            ColSpec("string", "item"),
            ColSpec("double", "rating", required=False),
            ColSpec(Array(DataType.double), "distribution", required=False),
            ColSpec("string", "keyword", required=False),
            ColSpec("string", "explanation", required=False),
            ColSpec("double", "at_rating", required=False),
            ColSpec("boolean", "known_user"),
            ColSpec("boolean", "known_item"),
            ColSpec("string", "note", required=False),
            ColSpec("string", "title", required=False),
            ColSpec(Array(DataType.string), "because", required=False),
            ColSpec(Array(DataType.string), "because_titles", required=False),
            ColSpec("string", "model", required=False),
            ColSpec("string", "run", required=False),
        ]
    ),
    params=ParamSchema(
        [ParamSpec("top", "long", DEFAULT_TOP), ParamSpec("by", "string", "choice")]
    ),
)
_LIBRARIES = """mlflow numpy pandas peft polars protobuf pydantic safetensors scipy sentencepiece
torch transformers""".split()


def write_mlflow_files(folder: Path) -> None:
    """Our code goes with the model: a package index's `cier` would be a stranger's package."""
    mlflow.pyfunc.save_model(
        str(folder),
        loader_module="cier.querying.pyfunc",
        code_paths=[str(Path(cier.__file__).parent)],
        mlflow_model=Model(artifact_path="model", model_uuid=None),  # the same for every model
        signature=_SIGNATURE,
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in _LIBRARIES],
    )
