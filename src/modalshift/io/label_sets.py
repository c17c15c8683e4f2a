"""Label sets that have been found but not read, whatever their format."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from modalshift.core.errors import DataError
from modalshift.core.geometry import Geometry
from modalshift.core.structures import Structures, name_key
from modalshift.core.volume import Volume
from modalshift.io.grids import GridMismatch, onto
from modalshift.io.inventory import Entry, Inventory, Paths, as_paths, take_inventory
from modalshift.io.label_maps import as_label_values, voxel_counts
from modalshift.io.names import (
    LABEL_WORDS,
    ROLE_WORDS,
    lineage_of,
    printable,
    some,
    unique_names,
    words_of,
)
from modalshift.io.pairing import Pairing, pair_by_name
from modalshift.io.scan import Regions, Scan, blaming
from modalshift.io.slicer import regions_of, segments_in

if TYPE_CHECKING:
    from modalshift.io.dicom.find import ContourFile


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelSet:
    """The labels of one case: a label map, a `.seg.nrrd`, a folder of masks, a SEG or RTSTRUCT.

    Attributes:
        format: "map", "nrrd", "folder" or "dicom".
        names: Its regions' names. A plain label map has none.
        given: It was named itself, not found in a folder.
        image: The scan found beside a SEG or RTSTRUCT that it refers to.
    """

    name: str
    place: tuple[str, ...]
    files: tuple[Path, ...]
    source: str
    format: str
    load: Callable[[Volume | None], Volume | Regions] = field(repr=False)
    names: tuple[str, ...] = ()
    given: bool = False
    problem: str | None = None
    contour: "ContourFile | None" = field(default=None, repr=False)
    image: Scan | None = field(default=None, repr=False)

    def read(self, image: Volume | None = None) -> Volume | Regions:
        """A label map in 8 or 16 unsigned bits, or regions. Contours are drawn on `image`."""
        if image is None and self.image:
            image = self.image.read_as_stored()
        with blaming(self.source):
            return self.load(image)

    def values(self) -> list[int]:
        """The values other than 0 in a label map. Named regions have none."""
        content = self.read() if self.format == "map" else None
        return list(voxel_counts(content.array)) if isinstance(content, Volume) else []


def find_label_sets(
    paths: Paths,
    structures: Structures | None = None,
    *,
    images: Collection[Path] | None = None,
    outside: Path | None = None,
) -> list[LabelSet]:
    """The label sets in files and folders. Raises where there is none.

    Args:
        structures: Their names mark a folder as one of masks. Without them, that is guessed.
        images: Files known to be images. Without them, `case` beside `case_gt` is an image.
    """
    paths = as_paths(paths)
    found = take_inventory(paths, outside=outside)
    if images is None:
        plain, marked = split_labels(found, structures)
        pairing = pair_by_name(plain, _grouped(marked, structures))
        labels = [*marked, *pairing.left_alone]
    else:
        taken = {path.resolve() for path in images}
        labels = [e for e in found.entries if e.problem or e.path.resolve() not in taken]
    if label_sets := label_sets_of(labels, found, found.series, structures):
        return label_sets
    raise DataError(f"no label map, .seg.nrrd, DICOM SEG or RTSTRUCT in {some(paths)}")


def pair_label_sets(
    left: Sequence[LabelSet], right: Sequence[LabelSet]
) -> Pairing[LabelSet, LabelSet]:
    """Pair predictions with truth, say. Two files named alone are a pair, whatever their names."""
    if len(left) == len(right) == 1 and left[0].given and right[0].given:
        return Pairing(pairs=[(left[0], right[0])])
    return pair_by_name(left, right)


def split_labels(
    found: Inventory, structures: Structures | None
) -> tuple[list[Entry], list[Entry]]:
    """Images, and the files whose header, name or folder marks them as labels."""
    wanted = _region_keys(structures)
    labels = {entry for entry in found.entries if _is_slicer(entry)}
    listed = [entry for entry in found.entries if not entry.given and entry not in labels]
    sure = [e for e in listed if name_key(e.name) in wanted or any(map(_says_labels, e.place[:-1]))]
    worded = [entry for entry in listed if LABEL_WORDS.intersection(words_of(entry.name))]
    marked = {*labels, *sure, *worded}
    if plain := [*found.series, *(entry for entry in found.entries if entry not in marked)]:
        alone = set(pair_by_name(plain, worded).right_alone)
        labels.update(
            sure, (e for e in worded if e not in alone or (e.stored and e.stored.one_byte))
        )
    images = [entry for entry in found.entries if entry not in labels]
    return images, [entry for entry in found.entries if entry in labels]


def label_sets_of(
    entries: list[Entry], found: Inventory, scans: list[Scan], structures: Structures | None
) -> list[LabelSet]:
    """`entries` and the inventory's contour files as label sets, each with a name of its own."""
    sets = _grouped(entries, structures)
    sets += [_contour_set(contour, found, scans) for contour in found.contours]
    folders = [each.files[0].parent if each.format == "folder" else each.files[0] for each in sets]
    names = unique_names([lineage_of(path) for path in folders])
    return [replace(each, name=name) for each, name in zip(sets, names, strict=True)]


def _is_slicer(entry: Entry) -> bool:
    named = entry.stored and any(key.startswith("Segment0_") for key in entry.stored.fields)
    return bool(named) or entry.path.name.lower().endswith(".seg.nrrd")


def _says_labels(folder: str) -> bool:
    return bool(words := set(words_of(folder)) - {"tr", "ts"}) and words <= LABEL_WORDS


def _region_keys(structures: Structures | None) -> set[str]:
    names = (
        name
        for each in structures or ()
        for name in (each.name, *each.aliases, *each.union, *each.minus)
    )
    return {name_key(name) for name in names if isinstance(name, str)} - ROLE_WORDS


def _grouped(entries: list[Entry], structures: Structures | None) -> list[LabelSet]:
    """A label set for each file, except that a folder of masks is one."""
    wanted = _region_keys(structures)
    folders = defaultdict(list)
    sets = []
    for entry in entries:
        if entry.given or _is_slicer(entry):
            sets.append(_file_set(entry))
        else:
            folders[entry.path.parent].append(entry)
    for masks in folders.values():
        named = any(name_key(mask.name) in wanted for mask in masks)
        if named or (not structures and _look_like_masks(masks)):
            sets.append(_folder_set(masks))
        else:
            sets += map(_file_set, masks)
    return sorted(sets, key=lambda each: each.place)


def _look_like_masks(entries: list[Entry]) -> bool:
    """Files on one grid in a subfolder, one of them named in words alone, as no case is."""
    grids = [entry.stored.geometry for entry in entries if entry.stored]
    worded = any(
        all(word.isalpha() and word not in ROLE_WORDS for word in words_of(entry.name))
        for entry in entries
    )
    nested = len(entries[0].place) > 1
    return nested and worded and len(grids) > 1 and all(map(grids[0].matches, grids))


def _file_set(entry: Entry) -> LabelSet:
    def read_map(_: Volume | None = None) -> Volume:
        volume = entry.read()
        return volume.with_array(as_label_values(volume.array, entry.source))

    plain = LabelSet(
        name=entry.name,
        place=entry.place,
        files=entry.files,
        source=entry.source,
        format="map",
        load=read_map,
        given=entry.given,
        problem=entry.problem,
    )
    if not (segments := segments_in(entry.stored.fields) if entry.stored else []):
        return plain
    return replace(
        plain,
        format="nrrd",
        names=tuple(segment.name for segment in segments),
        load=lambda _: regions_of(read_map(), segments, entry.source),
    )


def _folder_set(masks: list[Entry]) -> LabelSet:
    folder = masks[0].path.parent
    names = tuple(printable(mask.name) for mask in masks)

    def load(_: Volume | None) -> Regions:
        first = masks[0].stored or masks[0].read()

        def draw(n: int) -> NDArray[np.bool_]:
            return _read_mask(masks[n], first.geometry)

        return Regions(source=str(folder), names=names, geometry=first.geometry, draw=draw)

    return LabelSet(
        name=lineage_of(folder)[-1],
        place=masks[0].place[:-1],
        files=tuple(path for mask in masks for path in mask.files),
        source=printable(str(folder)),
        format="folder",
        load=load,
        names=names,
        given=len(masks[0].place) == 1,
        problem=next((mask.problem for mask in masks if mask.problem), None),
    )


def _read_mask(entry: Entry, grid: Geometry) -> NDArray[np.bool_]:
    volume = entry.read()
    with blaming(entry.source):
        values = as_label_values(volume.array, entry.source)
        inside = values != 0
        if values.ndim > 3 or (inside & (values != values.max())).any():
            raise DataError(
                "a file named for a structure must be a 3D mask with one value besides 0. "
                "Name a label map for its case instead."
            )
        try:
            return onto(inside, volume.geometry, grid)
        except GridMismatch:
            raise DataError("it lies on another grid than the other masks in its folder") from None


def _contour_set(contour: "ContourFile", found: Inventory, scans: list[Scan]) -> LabelSet:
    place, given = found.origins[contour.path]
    images = [scan for scan in scans if scan.format == "dicom" and contour.refers_to(scan)]
    return LabelSet(
        name=place[-1],
        place=place,
        files=(contour.path,),
        source=printable(str(contour.path)),
        format="dicom",
        load=contour.read,
        names=tuple(contour.names),
        given=given,
        contour=contour,
        image=images[0] if len(images) == 1 else None,
    )
