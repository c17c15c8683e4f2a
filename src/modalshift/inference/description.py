"""`model.json`: what a saved model is made of. It holds no case name and no path."""

import hashlib
import json
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from modalshift.core.errors import DataError
from modalshift.core.files import write_text
from modalshift.core.plan import Plan
from modalshift.core.records import Record, explain
from modalshift.core.structures import Structure

FORMAT_VERSION = 1
FILE_NAME = "model.json"
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Member(Record):
    """One network: an ONNX graph to predict with, and its weights to train on from."""

    graph: FileName
    weights: FileName


class Stage(Record):
    """Members whose probabilities are averaged. A later stage looks where the one before points."""

    plan: Plan
    members: tuple[Member, ...] = Field(min_length=1)


class DomainModel(Record):
    modality: str
    is_source: bool
    stages: tuple[Stage, ...] = Field(min_length=1)


class Reference(Record):
    """What the source's labels looked like, by structure.

    Attributes:
        volumes_ml: The lowest, the median and the highest volume.
    """

    volumes_ml: dict[str, tuple[float, float, float]] = {}


class Description(Record):
    format_version: int = FORMAT_VERSION
    made_by: str
    method: str
    finished: bool
    structures: tuple[Structure, ...]
    domains: dict[str, DomainModel] = Field(min_length=1)
    reference: Reference = Reference()

    @property
    def identity(self) -> str:
        """Differs between any two models, since their files are named by content."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def files(self) -> set[str]:
        stages = [stage for domain in self.domains.values() for stage in domain.stages]
        return {name for s in stages for m in s.members for name in (m.graph, m.weights)}

    def write(self, folder: Path) -> None:
        """Switch the folder to this model in one move, then drop the files of the one before."""
        earlier = self.read(folder).files if (folder / FILE_NAME).exists() else set()
        write_text(folder / FILE_NAME, self.model_dump_json(indent=2))
        for name in earlier - self.files:
            (folder / name).unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path) -> "Description":
        path = folder / FILE_NAME
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise DataError(f"{path} was saved by a newer modalshift; upgrade to open it")
            return cls.model_validate(fields)
        except ValidationError as error:
            raise DataError(f"{path} is damaged: {explain(error)}") from None
        except (ValueError, KeyError, TypeError):
            raise DataError(f"{path} is damaged: it does not describe a model") from None
