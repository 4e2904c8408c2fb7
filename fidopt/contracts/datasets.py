"""`dataset.json`: what a dataset is, where its files lie and how it is scored."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, RootModel, StringConstraints, model_validator

from fidopt.contracts.documents import Contract
from fidopt.contracts.errors import Refusal
from fidopt.contracts.evaluation import Formula
from fidopt.contracts.lesions import Lesions
from fidopt.contracts.licences import Use, dataset_use
from fidopt.contracts.tasks import CaseDescription, Channel, Modality, Task

DESCRIPTOR_FILE = "dataset.json"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
SIDES = ("fixed", "moving")

Side = Literal["fixed", "moving"]
Alignment = Literal[
    "elastix-translation", "elastix-translation-centred", "elastix-rigid", "elastix-rigid-centred",
    "elastix-affine", "elastix-affine-centred", "image-centres",
]  # fmt: skip


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _several(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _micro_sign(value: Any) -> Any:
    return "µm" if value in ("um", "μm") else value


def _listed(ids: Any) -> Any:
    return [ids] if isinstance(ids, int) else ids


def _without_background(labels: Any) -> Any:
    if isinstance(labels, dict) and any(isinstance(value, list) for value in labels.values()):
        raise ValueError(
            'It maps each id to a name, as in {"1": "necrosis"}. Give unions of ids, which may overlap, as '
            '"truth.regions": {"whole_tumour": [1, 2, 3]}.'
        )
    return {key: name for key, name in labels.items() if key not in ("0", 0)} if isinstance(labels, dict) else labels


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int) else value


AnyCase = BeforeValidator(_lower)
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
ClassName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), BeforeValidator(_as_text)
]
Ids = Annotated[tuple[PositiveInt, ...], BeforeValidator(_listed)]
RegionName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Files = str | tuple[str, ...]


class Layout(Contract):
    """Which file is which: a path in a case's folder, or a pattern with `{case}` under the provider's folder."""

    fixed: str | None = None
    moving: str | None = None
    fixed_mask: str | None = None
    moving_mask: str | None = None
    fixed_labels: str | None = None
    moving_labels: str | None = None
    fixed_landmarks: str | None = None
    moving_landmarks: str | None = None
    fixed_ignore: str | None = None
    moving_ignore: str | None = None
    image: Files | None = None
    """One file, or one for each of `channels`."""
    mask: str | None = None
    """Given to the methods."""
    labels: str | None = None
    ignore: str | None = None
    """Taken out of both the truth and the prediction before scoring. Never given to the methods."""
    target: str | None = None
    """The real image of the target modality."""

    @property
    def roles(self) -> dict[str, Files]:
        return {role: files for role, files in self if files}


class Source(Contract):
    layout: Layout
    url: str | None = None
    """The provider's page."""
    about: str | None = None
    """What to download, and which folder to give to `--from`."""
    untried: bool = False
    """The layout follows the provider's pages, and was never built from the provider's real files."""
    spacing: tuple[PositiveFloat, ...] | None = None
    """The voxel size, x first, of files that declare none, such as PNG and JPEG."""
    landmarks: Annotated[Literal["lps", "ras", "voxel"] | None, AnyCase] = None
    """What the landmarks' coordinates are. Unless given: what the file itself declares, else `lps`."""
    landmark_order: Literal["xyz", "zyx"] = "xyz"
    """The order of columns that have no header. `zyx` is row then column in 2D."""
    landmark_scale: PositiveFloat = 1.0
    """Multiplies the coordinates, for landmarks that were placed at another magnification."""
    first_index: Literal[0, 1] = 0
    """The index of the first voxel, for `voxel` landmarks."""
    table: str | None = None
    """A CSV or TSV file under the provider's folder, with a row for each case."""


class Derivation(Contract):
    """Cases taken from a registration dataset that is already built, with no file copied."""

    dataset: Name
    images: tuple[Side, ...] = ()
    """Segmentation: the sides of each pair that become cases."""
    labels: Name | None = None
    """Segmentation: one of the source's `other_labels`, in place of its labels."""
    source: Side | None = None
    """Synthesis: the side that methods are given."""
    target: Side | None = None
    """Synthesis: the side that they must produce."""

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        segments = self.images and not self.source and not self.target
        synthesises = {self.source, self.target} == set(SIDES) and not self.images and not self.labels
        if not (segments or synthesises):
            raise ValueError('Give "images" for a segmentation, or one side as "source" and the other as "target".')
        return self


class Truth(Contract):
    about: str | None = None
    """Where the truth comes from, and how good it is."""
    quality: Annotated[Literal["manual", "reviewed", "acquired", "simulated", "automatic", "weak"] | None, AnyCase] = (
        None
    )
    """`automatic` (a model's unchecked output) and `weak` set the dataset apart."""
    labels: Annotated[dict[PositiveInt, str], BeforeValidator(_without_background)] = {}
    """The label maps' ids and their structures' names."""
    regions: dict[RegionName, Annotated[Ids, Field(min_length=1)]] = {}
    """Named unions of ids, which may overlap. Where given, they are the structures that are scored."""
    ignore_labels: Ids = ()
    """Ids whose voxels are taken out of both the ground truth and the prediction."""
    lesions: Lesions | None = None
    """Adds lesion-wise scores: the name of a challenge's rule, or a rule's parameters."""
    unscored_labels: tuple[PositiveInt, ...] = ()
    """Ids in the provider's label maps that become background."""
    labels_about: str | None = None
    """Where the labels come from."""
    tolerance_mm: PositiveFloat | dict[str, PositiveFloat] = 1.0
    """The surface Dice's tolerance: one number, or one for each structure named and 1 for the others."""
    dynamic_range: PositiveFloat = 4095.0
    """The width of the intensity range of PSNR and SSIM."""
    geometry: bool = False
    """Also segment the synthetic and the real CT, and show how well they agree."""
    formulas: tuple[Formula, ...] = ()
    """Other challenges' own formulas, shown beside ours."""
    class_column: str | None = Field(None, alias="class")
    """Classification: the column of `source.table` with each case's true class."""
    classes: tuple[ClassName, ...] = ()
    """Classification: all the classes. Unless given, those that the cases have."""
    positive: ClassName | None = None
    """Classification: which of two classes is the positive one."""

    @property
    def named_ids(self) -> set[int]:
        return {*self.labels, *self.ignore_labels}

    @property
    def structures(self) -> list[str]:
        """The names of what is scored, as far as the descriptor gives them."""
        return list(self.regions) or [name for each, name in self.labels.items() if each not in self.ignore_labels]


class Draw(Contract):
    seed: int = 0
    count: PositiveInt | None = None
    """How many test cases to draw. Unless given, every case that is not held out or a development case."""
    held_out: tuple[str, ...] = ()
    """Cases kept out of the pool of test cases."""


class Descriptor(Contract):
    """A dataset. It needs only `modalities`, `spdx`, and `source.layout`; or `from` alone."""

    json_schema: str | None = Field(None, alias="$schema", exclude=True)
    format: Literal[1] = 1
    title: str | None = None
    summary: str | None = None
    task: Annotated[Task, AnyCase] = Task.REGISTRATION
    """Unless given, what the layout or `from` implies."""
    modalities: Annotated[tuple[Annotated[Modality, AnyCase], ...], BeforeValidator(_several)] = ()
    """Fixed then moving, source then target, or the one image's."""
    contrasts: tuple[Annotated[str, AnyCase], ...] = ()
    """Two contrasts of one modality, in the order of `modalities`."""
    channels: tuple[Annotated[Channel, AnyCase], ...] = ()
    """The components of an image that holds several, in order."""
    anatomy: Annotated[str | None, AnyCase] = None
    spdx: str = ""
    """The licence, as an SPDX expression."""
    licence: str | None = None
    """The terms in words, and where they are stated."""
    declared_use: Annotated[Use | None, AnyCase] = Field(None, alias="use")
    """What `spdx` allows, in a word. It is worked out from `spdx`, and must agree with it."""
    credit: str | None = None
    paper: str | None = None
    dimension: Literal[2, 3] = 3
    unit: Annotated[Literal["mm", "µm", "nm", "cm", "m", "km", "px"], BeforeValidator(_micro_sign)] = "mm"
    """The unit of a 2D dataset's pixel size, or `px` when there is none."""
    large: bool = False
    """The images do not fit in memory, and are built and scored block by block."""
    registration: Literal["deformable", "rigid"] = "deformable"
    subjects: Literal["same", "different"] = "same"
    """Whether the two images of a pair show one patient. `elastix-affine` implies `different`."""
    aligned: bool = True
    alignment: Alignment | None = None
    """How the build aligns pairs that are not aligned."""
    resample: Literal["target", "image"] | None = None
    """Synthesis: which of the two is resampled onto the other's grid."""
    source: Source | None = None
    derivation: Derivation | None = Field(None, alias="from")
    other_labels: dict[Name, tuple[str, str]] = {}
    """For each further set of labels, its fixed and its moving file. Shown, never ranked."""
    truth: Truth = Field(default_factory=Truth)
    patients: dict[str, str] = {}
    """The patient of each case that shares one with another."""
    exclude: dict[str, str] = {}
    """Cases that belong to no split, each with the reason."""
    draw: Draw = Field(default_factory=Draw)
    test: tuple[str, ...] = ()
    """The test cases, as `fidopt draw` writes them."""
    development: tuple[str, ...] = ()
    subsets: dict[Name, PositiveInt | tuple[str, ...]] = {}
    """Named parts of the test cases: their ids, or how many to draw. Drawn ones share no patient with another."""
    groups: Annotated[tuple[str, ...], BeforeValidator(_several)] = ()
    """Columns of `source.table` to show boards by, such as the centre or the scanner."""

    @property
    def use(self) -> Use:
        return self.declared_use or dataset_use(self.spdx)

    @property
    def apart_reason(self) -> str | None:
        """Why the dataset stands apart from the official leaderboards; None when it is official."""
        if self.use != "open":
            return f"its licence ({self.spdx}) is not an open one that allows commercial use"
        if self.truth.quality in ("automatic", "weak"):
            return f"its truth is {self.truth.quality}"
        return None

    @property
    def between_subjects(self) -> bool:
        return self.subjects == "different" or (self.alignment or "").startswith("elastix-affine")

    @property
    def case_description(self) -> CaseDescription:
        shared = ("task", "modalities", "dimension", "channels", "registration")
        return CaseDescription(**{key: getattr(self, key) for key in shared})

    @property
    def layout(self) -> dict[str, Files]:
        """The provider's file for each role, those of `other_labels` included."""
        others = {
            f"{side}_labels_{name}": file
            for name, files in self.other_labels.items()
            for side, file in zip(SIDES, files, strict=True)
        }
        return (self.source.layout.roles if self.source else {}) | others

    @property
    def table_columns(self) -> tuple[str, ...]:
        """The columns that `source.table` must have."""
        return (*self.groups, *filter(None, [self.truth.class_column]))

    @property
    def has_target(self) -> bool:
        """Whether the last of `modalities` is that of an image that methods must produce."""
        return "target" in self.layout or bool(self.derivation and self.derivation.target)

    def patient_of(self, case_id: str) -> str:
        return self.patients.get(case_id, case_id)

    @model_validator(mode="before")
    @classmethod
    def _imply_task(cls, data: Any) -> Any:
        match data:
            case {"format": int(version)} if version > 1:
                raise ValueError(f"Its format is {version}, from a later fidopt. Upgrade fidopt to read it.")
            case {"task": _}:
                return data
            case {"truth": {"class": str()}}:
                return data | {"task": Task.CLASSIFICATION}
            case {"from": {"target": _}} | {"source": {"layout": {"target": _}}}:
                return data | {"task": Task.SYNTHESIS}
            case {"from": {"images": _}} | {"source": {"layout": {"image": _}}}:
                return data | {"task": Task.SEGMENTATION}
        return data

    @model_validator(mode="after")
    def _hold_together(self) -> Self:
        """The rules that hold for every task. `fidopt.tasks.parse_descriptor` adds each task's own."""
        checks = (
            _origin_problems,
            _licence_problems,
            _image_problems,
            _pair_problems,
            _truth_problems,
            _split_problems,
        )
        if problems := [problem for check in checks for problem in check(self)]:
            raise ValueError(" ".join(problems))
        return self


def descriptor_schema() -> dict[str, Any]:
    """What `docs/schemas/dataset.schema.json` holds."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Descriptor.model_json_schema()


class Group(Contract):
    """A track or a family."""

    title: str = ""
    about: str | None = None
    datasets: tuple[Name, ...]

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, data: Any) -> Any:
        return {"datasets": data} if isinstance(data, list) else data


class Groups(RootModel[dict[Name, Group]]):
    """`tracks.json` or `families.json`."""

    model_config = {"defer_build": True}


def _origin_problems(descriptor: Descriptor) -> Iterator[str]:
    task, source, derivation = descriptor.task, descriptor.source, descriptor.derivation
    if bool(source) == bool(derivation):
        yield 'Give either "source" with its "layout", or "from".'
    if derivation and task != (implied := Task.SEGMENTATION if derivation.images else Task.SYNTHESIS):
        yield f'This "from" makes {implied} cases, but "task" is "{task}".'
    if derivation and (descriptor.alignment or descriptor.resample or descriptor.truth.unscored_labels):
        yield 'With "from" no file is written, so "alignment", "resample" and "unscored_labels" cannot apply.'
    if not source:
        return
    if descriptor.groups and not source.table:
        yield '"groups" names columns of a table. Give its file as "source.table", such as "cases.csv".'
    files = source.layout.image or ""
    if not isinstance(files, str) and len(files) != len(descriptor.channels):
        yield f'The layout gives {len(files)} files as "image": name as many "channels".'


def _licence_problems(descriptor: Descriptor) -> Iterator[str]:
    if not descriptor.spdx:
        if not descriptor.derivation:
            yield 'Give the licence as "spdx": "CC-BY-4.0", say, or "LicenseRef-private" for data of your own.'
        return
    try:
        use = dataset_use(descriptor.spdx)
    except Refusal as refusal:
        yield f"spdx: {refusal}"
        return
    # Only the provider's own words tell whether custom terms are non-commercial or must be asked about.
    if descriptor.declared_use and (descriptor.declared_use == "open") != (use == "open"):
        yield f'"use" is "{descriptor.declared_use}", but {descriptor.spdx} makes it "{use}".'


def _image_problems(descriptor: Descriptor) -> Iterator[str]:
    if len(set(descriptor.channels)) != len(descriptor.channels):
        yield '"channels" names one channel twice.'
    if descriptor.dimension == 3 and descriptor.unit != "mm" and descriptor.source:
        yield 'A 3D dataset is in millimetres. For 2D images add "dimension": 2.'
    spacing = descriptor.source and descriptor.source.spacing
    if spacing and (len(spacing) != descriptor.dimension or descriptor.unit == "px"):
        yield f'"source.spacing" needs {descriptor.dimension} numbers, and a "unit" other than "px".'


def _pair_problems(descriptor: Descriptor) -> Iterator[str]:
    alignment, rigid = descriptor.alignment, descriptor.registration == "rigid"
    if alignment and descriptor.aligned:
        yield '"alignment" applies only with "aligned": false.'
    if not descriptor.aligned and not alignment and not rigid:
        yield 'With "aligned": false, say how to align the pairs in "alignment", such as "elastix-rigid".'
    if descriptor.large and (descriptor.resample or re.search("rigid|affine", alignment or "")):
        yield 'The axes of "large" images stay the world\'s: they can be translated, never rotated or resampled.'


def _truth_problems(descriptor: Descriptor) -> Iterator[str]:
    truth = descriptor.truth
    if truth.geometry and (not descriptor.has_target or descriptor.modalities[1:] not in ((), ("ct",))):
        yield '"truth.geometry" needs a synthesis whose target is a CT.'
    if len({name.casefold() for name in truth.labels.values()}) < len(truth.labels):
        yield '"truth.labels" gives one name to two ids. Give each its own.'
    if both := set(truth.labels) & set(truth.unscored_labels):
        yield f'{sorted(both)} are in both "truth.labels" and "truth.unscored_labels".'
    if descriptor.derivation and descriptor.derivation.labels and not truth.labels:
        yield f'Name the structures of the set "{descriptor.derivation.labels}" in "truth.labels".'


def _split_problems(descriptor: Descriptor) -> Iterator[str]:
    test, development = (set(map(descriptor.patient_of, ids)) for ids in (descriptor.test, descriptor.development))
    if both := test & development:
        yield f'These patients are in both "test" and "development": {", ".join(sorted(both))}.'
