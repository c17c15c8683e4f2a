"""Case names, and the words in file names that tell an image from its labels."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

_ENDING = re.compile(
    r"(\.(nii\.gz|nii|nhdr|mha|mhd)|(\.se[gq])?\.nrrd|(\.seg|\.rtstruct)?\.dcm)$", re.IGNORECASE
)
_MAX_NAME_BYTES = 180

LABEL_WORDS = frozenset({
    "gt", "label", "labels", "labelmap", "lbl", "labelstr", "labelsts", "mask", "masks", "seg",
    "segs", "segmentation", "segmentations", "manual", "truth", "ground", "groundtruth",
    "annotation", "annotations", "contour", "contours",
})  # fmt: skip
# Words that say what a file is for, and so nothing of which case it is.
ROLE_WORDS = LABEL_WORDS | {
    "image", "images", "imagestr", "imagests", "imaging", "img", "volume", "volumes", "vol",
    "scan", "scans", "corrected", "edited", "pred", "prediction", "roi", "ref", "reference",
}  # fmt: skip


def stem_of(path: Path) -> str:
    """The file's name without its format's ending: `case7` for `a/case7.nii.gz`."""
    return _ENDING.sub("", path.name)


def region_name(stem: str) -> str:
    """The structure that a mask file is named for: `liver`, for `mask_liver` or `liver_seg` too."""
    word = "(mask|seg|label|gt)"
    return printable(re.sub(f"(?i)^{word}[_ .-]+|[_ .-]+{word}$", "", stem))


def lineage_of(path: Path) -> tuple[str, ...]:
    """Every folder above a file, then its stem: all that can tell it from others of its name."""
    whole = Path(os.path.normpath(path.absolute()))
    return (*whole.parts[1:-1], stem_of(whole))


def folded(name: str) -> str:
    """A name as file systems that ignore letter case and composed accents see it."""
    return unicodedata.normalize("NFC", name).casefold()


def words_of(name: str) -> list[str]:
    """Runs of letters and runs of digits: `Case07_GT` is `case`, `07`, `gt`."""
    return re.findall(r"[^\W\d_]+|\d+", folded(name))


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break a line."""
    return "".join(character if character.isprintable() else "?" for character in text)


def safe_name(text: str) -> str:
    """Text as the name of one visible file, on any system."""
    name = re.sub(r'[<>:"/\\|?*]', "_", printable(text)).strip(". ")
    name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    if re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", name, re.IGNORECASE):
        return f"{name}_"
    return name or "unnamed"


def unique_names(paths: Sequence[Sequence[str]]) -> list[str]:
    """The last part of each path, led by as many folders as it takes to tell it from the rest."""
    depths = [1] * len(paths)
    while True:
        names = [safe_name("_".join(path[-n:])) for path, n in zip(paths, depths, strict=True)]
        groups = defaultdict(list)
        for index, name in enumerate(names):
            groups[folded(name)].append(index)
        deepen = [
            index
            for group in groups.values()
            if len({tuple(map(folded, paths[index])) for index in group}) > 1
            for index in group
            if depths[index] < len(paths[index])
        ]
        if not deepen:
            return numbered(names)
        for index in deepen:
            depths[index] += 1


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with `_2`, `_3` and so on after each that came before."""
    taken = set(map(folded, names))
    counts: dict[str, int] = {}
    result = []
    for name in names:
        key, fresh = folded(name), name
        if key in counts:
            while folded(fresh) in taken:
                counts[key] += 1
                fresh = f"{name}_{counts[key]}"
            taken.add(folded(fresh))
        counts.setdefault(key, 1)
        result.append(fresh)
    return result


def frame_name(name: str, frame: int) -> str:
    """The name for one time point of a case; `frame` counts from 0 and the name from 1."""
    return f"{name}_frame{frame + 1:02d}"


def patient_key(name: str) -> str:
    """One opaque key for the case names that differ only in their frame or cardiac phase."""
    patient = re.sub(r"[_ .-]((frame|phase)[_ -]?\d+|ed|es|4d)(?![^\W_])", "", folded(name))
    return hashlib.sha256(patient.encode()).hexdigest()[:16]


def some(items: Iterable[object], limit: int = 12) -> str:
    """The first few items for a message, with a count of the rest."""
    texts = [printable(str(item)) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
