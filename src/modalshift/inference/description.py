"""`model.json`: what a saved model is made of. It holds no case name and no path."""

import hashlib
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat

from modalshift.core.files import write_text
from modalshift.core.plan import Plan
from modalshift.core.records import Record, Versioned
from modalshift.core.structures import Structure

FILE_NAME = "model.json"
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Span = tuple[float, float, float]


class Member(Record):
    """One network: an ONNX graph to predict with, and its weights to train on from.

    With `whole_scan` it normalises by the slices that it is given, so it takes them all at once.
    """

    graph: FileName
    weights: FileName
    whole_scan: bool = False


class Stage(Record):
    """Members whose probabilities are averaged. A later stage looks where the one before points."""

    plan: Plan
    members: tuple[Member, ...] = Field(min_length=1)


class DomainModel(Record):
    """`exponents` calibrate the quality score, one for each structure, once training is over."""

    modality: str
    is_source: bool
    stages: tuple[Stage, ...] = Field(min_length=1)
    exponents: tuple[PositiveFloat, ...] | None = None


class TranslatorModel(Record):
    """Graphs that work on the last stage's slices.

    Attributes:
        domains: In the order of their one-hot codes.
        style_graph: Reads the style of slices; None where there is one way to translate.
    """

    graph: FileName
    style_graph: FileName | None
    style_size: int = Field(ge=0)
    domains: tuple[str, ...]


class Reference(Record):
    """What the source's labels looked like, by structure.

    Attributes:
        volumes_ml: The lowest, the median and the highest volume.
        sections_cm2: Likewise for the other measures of `Shapes`, as are the next two.
        presence: The share of the source's scans that hold the structure.
        extent_mm: The least depth, across slices, that the structures together take up.
    """

    volumes_ml: dict[str, Span] = Field(default_factory=dict)
    sections_cm2: dict[str, Span] = Field(default_factory=dict)
    outlines: dict[str, Span] = Field(default_factory=dict)
    contacts: dict[str, tuple[Span, ...]] = Field(default_factory=dict)
    presence: dict[str, float] = Field(default_factory=dict)
    extent_mm: float = 0


class Description(Versioned):
    made_by: str
    method: str
    finished: bool
    structures: tuple[Structure, ...]
    domains: dict[str, DomainModel] = Field(min_length=1)
    reference: Reference = Reference()
    translator: TranslatorModel | None = None

    @property
    def identity(self) -> str:
        """Differs between any two models, since their files are named by content."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @property
    def files(self) -> set[str]:
        stages = [stage for domain in self.domains.values() for stage in domain.stages]
        names = {name for s in stages for m in s.members for name in (m.graph, m.weights)}
        if self.translator:
            names |= set(filter(None, (self.translator.graph, self.translator.style_graph)))
        return names

    def write(self, folder: Path) -> None:
        """Switch the folder to this model in one move, then drop the files of the one before."""
        earlier = self.read(folder).files if (folder / FILE_NAME).exists() else set()
        write_text(folder / FILE_NAME, self.model_dump_json(indent=2))
        for name in earlier - self.files:
            (folder / name).unlink(missing_ok=True)

    @classmethod
    def read(cls, folder: Path) -> "Description":
        return cls.from_file(folder / FILE_NAME)
