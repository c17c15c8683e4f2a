"""`model.json`: what a saved model is made of. It holds no case name and no path."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, model_validator

from modalshift.core.files import write_text
from modalshift.core.plan import Plan
from modalshift.core.records import Record, Versioned
from modalshift.core.series import SeriesFilter
from modalshift.core.structures import Structure
from modalshift.postprocessing.refining import BACKGROUND_WEIGHT

FILE_NAME = "model.json"
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Span = tuple[float, float, float]
_NAMED_BY_CONTENT = re.compile(r"(segmenter|translator|style)-([0-9a-f]{12})\.(onnx|safetensors)")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Network(Record):
    """`architecture` is its class. The stage's plan and the method's settings are its arguments."""

    architecture: str
    parameters: int


class Member(Record):
    """One network: an ONNX graph to predict with, and its weights to train on from.

    With `whole_scan` it normalises by the slices that it is given, so it takes them all at once.
    """

    graph: FileName
    weights: FileName
    whole_scan: bool = False
    network: Network | None = None


class Choices(Record):
    """What training chose from evidence. Each tuple has an entry for each structure.

    Attributes:
        strength: How far appearance was randomised, from 0 to 1.
        shifted: The targets differ from the sources enough for pseudo-labels to be used.
        clean_up: By step, whether pseudo-labels went through it; by "refine" and "pieces",
            whether masks do. A step that is not listed holds for all.
        background_weight: How much the background counts in refining.
        went_back: Pseudo-labels made things worse, and what they taught was undone.
    """

    strength: float | None = None
    shifted: bool = True
    clean_up: dict[str, tuple[bool, ...]] = Field(default_factory=dict)
    background_weight: PositiveFloat = BACKGROUND_WEIGHT
    went_back: bool = False


class Stage(Record):
    """Members whose probabilities are averaged. A later stage looks where the one before points.

    Attributes:
        witness: The network before it learnt from nothing but its own masks. It judges them.
    """

    plan: Plan
    members: tuple[Member, ...] = Field(min_length=1)
    choices: Choices = Choices()
    witness: Member | None = None

    @property
    def refined(self) -> tuple[bool, ...]:
        """Per structure, whether prediction refines it."""
        return tuple(self.plan.refine and each for each in self._chosen("refine"))

    @property
    def pieces(self) -> tuple[int | None, ...]:
        """Per structure, how many connected pieces prediction keeps."""
        pairs = zip(self.plan.pieces, self._chosen("pieces"), strict=True)
        return tuple(count if chosen else None for count, chosen in pairs)

    def _chosen(self, step: str) -> tuple[bool, ...]:
        return self.choices.clean_up.get(step, (True,) * len(self.plan.pieces))


class DomainModel(Record):
    """How the scans of one domain are segmented.

    Attributes:
        exponents: Not used. Stored models that have them count them in their identity.
        series: Which series of an export the study took for this domain.
    """

    modality: str
    is_source: bool
    stages: tuple[Stage, ...] = Field(min_length=1)
    exponents: tuple[PositiveFloat, ...] | None = None
    series: SeriesFilter | None = None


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
        bluntness: Along slices, rows and columns, how bluntly the structure may end.
        misfits: Likewise for how badly its outline fits the scan's edges; see `border_misfit`.
        presence: The share of the source's scans that hold the structure.
        extent_mm: The least depth, across slices, that the structures together take up.
        scans: How many scans the medians and `presence` stand for; 0 if that was not recorded.
    """

    volumes_ml: dict[str, Span] = Field(default_factory=dict)
    sections_cm2: dict[str, Span] = Field(default_factory=dict)
    outlines: dict[str, Span] = Field(default_factory=dict)
    contacts: dict[str, tuple[Span, ...]] = Field(default_factory=dict)
    presence: dict[str, float] = Field(default_factory=dict)
    extent_mm: float = 0
    scans: int = 0
    bluntness: dict[str, Span] = Field(default_factory=dict)
    misfits: dict[str, Span] = Field(default_factory=dict)

    def median_misfits(self, names: Iterable[str], unrecorded: float) -> list[float]:
        return [self.misfits[name][1] if name in self.misfits else unrecorded for name in names]


class Training(Record):
    """How a model was made.

    Attributes:
        minutes: The budget, unless that was `steps`.
        steps_taken: By each stage.
        cases: By domain, how many cases training saw.
        labelled_cases: How many of those had labels; in a target, these are corrections.
        start_from: The identity of the model that training went on from.
    """

    preset: str | None
    settings: dict[str, Any]
    seed: int
    minutes: float | None
    steps: int | None
    steps_taken: tuple[int, ...]
    cases: dict[str, int]
    labelled_cases: dict[str, int]
    start_from: str | None = None


class Description(Versioned):
    """Format 1 has no `training`, no `hashes`, no series filters and no `Network`.

    Attributes:
        adapted: The domains that were added without the source. Prediction takes them unless told.
    """

    made_by: str
    method: str
    finished: bool
    structures: tuple[Structure, ...]
    domains: dict[str, DomainModel] = Field(min_length=1)
    reference: Reference = Reference()
    translator: TranslatorModel | None = None
    training: Training | None = None
    adapted: tuple[str, ...] = ()
    hashes: dict[FileName, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _as_first_released(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Early files of format 1 lack `refine`, whose default their identity still includes."""
        if fields.get("format_version") == 1:
            for domain in dict(fields["domains"]).values():
                for stage in domain["stages"]:
                    stage["plan"] = {"refine": False, **stage["plan"]}
        return fields

    @property
    def identity(self) -> str:
        """Differs between any two models. Folders of masks record it, so it must never shift.

        Only what the file says counts, and not the defaults of fields that were added since.
        """
        return sha256(self.model_dump_json(exclude_unset=True).encode())[:16]

    @property
    def targets(self) -> list[str]:
        """The domains that the model was last trained for."""
        return [*self.adapted] or [
            name for name, each in self.domains.items() if not each.is_source
        ]

    @property
    def files(self) -> set[str]:
        stages = [stage for domain in self.domains.values() for stage in domain.stages]
        members = [each for s in stages for each in (*s.members, s.witness) if each]
        names = {name for each in members for name in (each.graph, each.weights)}
        if self.translator:
            names |= set(filter(None, (self.translator.graph, self.translator.style_graph)))
        return names

    def write(self, folder: Path) -> None:
        """Switch the folder to this model in one move, then drop the files of the one before."""
        hashes = {name: sha256((folder / name).read_bytes()) for name in sorted(self.files)}
        whole = self.model_copy(update={"hashes": hashes})
        write_text(folder / FILE_NAME, whole.model_dump_json(indent=2))
        for path in list(folder.iterdir()):
            if _NAMED_BY_CONTENT.fullmatch(path.name) and path.name not in hashes:
                path.unlink()

    def matches(self, name: str, content: bytes) -> bool:
        """Whether `content` is what was saved as the file `name`."""
        if self.format_version > 1:
            return sha256(content) == self.hashes.get(name)
        # Format 1 has only the names to go by, and named a segmenter's graph after its weights.
        named = _NAMED_BY_CONTENT.fullmatch(name)
        if not named or (named[1], named[3]) == ("segmenter", "onnx"):
            return True
        return sha256(content).startswith(named[2])

    @classmethod
    def read(cls, folder: Path) -> Description:
        return cls.from_file(folder / FILE_NAME)
