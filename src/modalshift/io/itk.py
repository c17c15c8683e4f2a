"""NRRD and MetaImage files, through SimpleITK."""

import errno
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from modalshift.core.errors import DataError
from modalshift.core.files import atomic
from modalshift.core.geometry import Geometry
from modalshift.core.volume import Volume
from modalshift.io.names import printable
from modalshift.io.stored import CUT_SHORT, Stored, check_length, is_usable, volume_shape

MAX_HEADER_BYTES = 1 << 22
_SWAP_LPS_RAS = np.diag([-1.0, -1, 1, 1])


def inspect(path: Path) -> Stored:
    """Read the header alone."""
    nrrd = path.suffix.lower() in (".nrrd", ".nhdr")
    keys, header_bytes = _header_keys(path, nrrd)
    voxel_file = _voxel_file(path, keys)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if nrrd else "MetaImageIO")
    reader.SetFileName(_itk_path(path))
    with _explained():
        reader.ReadImageInformation()
    voxel_type = sitk.GetPixelIDValueAsString(reader.GetPixelID())
    if "complex" in voxel_type or "color" in keys.get("kinds", "").lower():
        raise DataError("its voxels are colours or complex numbers. Save one grey value per voxel.")
    size = reader.GetSize()
    shape = volume_shape((*size, *[1] * (3 - len(size)), reader.GetNumberOfComponents()))
    itemsize = int(bits[0]) // 8 if (bits := re.search(r"\d+", voxel_type)) else 1
    stored_bytes = voxel_file.stat().st_size - (header_bytes if voxel_file == path else 0)
    _check_whole(keys, shape, itemsize, stored_bytes)
    geometry = Geometry((shape[0], shape[1], shape[2]), _affine(reader))
    oriented = bool(keys.keys() & {"space", "transformmatrix", "orientation", "rotation"})
    return Stored(
        files=tuple(dict.fromkeys((path, voxel_file))),
        geometry=geometry,
        oriented=oriented,
        frames=math.prod(shape[3:]),
        one_byte=itemsize == 1,
        load=partial(_read, reader, shape, geometry, oriented),
        fields={
            key: printable(reader.GetMetaData(key))
            for key in reader.GetMetaDataKeys()
            if key.isascii()
        },
    )


def write_nrrd(volume: Volume, path: Path, fields: Mapping[str, str]) -> None:
    """Write a 3D volume, compressed, with `fields` as the header's free keys."""
    image = sitk.GetImageFromArray(volume.array.T)
    in_lps = Geometry(volume.geometry.shape, _SWAP_LPS_RAS @ volume.affine)
    image.SetSpacing(in_lps.spacing.tolist())
    image.SetDirection(in_lps.directions.T.ravel().tolist())
    image.SetOrigin(in_lps.affine[:3, 3].tolist())
    for key, text in fields.items():
        image.SetMetaData(key, printable(text))
    with atomic(path) as draft:
        draft.touch()  # Python names the cause of a refusal better than ITK does.
        try:
            sitk.WriteImage(image, _itk_path(draft), useCompression=True, imageIO="NrrdImageIO")
            # ITK does not notice every failed write.
            sitk.ReadImage(_itk_path(draft), imageIO="NrrdImageIO")
        except RuntimeError:
            raise OSError(errno.EIO, "could not be written in full; is the disk full?") from None


def _itk_path(path: Path) -> str:
    if not str(path).isprintable():
        raise DataError("its path holds characters that are not text. Rename it.")
    return str(path)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = printable(str(error).strip().splitlines()[-1].strip())[-160:]
        raise DataError(f"{CUT_SHORT} ({reason})") from None


def _header_keys(path: Path, nrrd: bool) -> tuple[dict[str, str], int]:
    """The header's fields and its length, for what ITK does not tell: where the voxels are."""
    keys: dict[str, str] = {}
    with path.open("rb") as file:
        while line := file.readline(MAX_HEADER_BYTES):
            if file.tell() > MAX_HEADER_BYTES:
                raise DataError(f"its header is longer than {MAX_HEADER_BYTES >> 20} MiB")
            key, *text = re.split("[:=]", line.decode(errors="replace"), maxsplit=1)
            key = "".join(key.lower().split())
            if text:
                keys[key] = text[0].strip()
            if not line.strip() if nrrd else key == "elementdatafile":
                break
        if ("sizes" if nrrd else "elementdatafile") not in keys:
            raise DataError(CUT_SHORT)
        return keys, file.tell()


def _voxel_file(path: Path, keys: Mapping[str, str]) -> Path:
    name = keys.get("elementdatafile", keys.get("datafile", "LOCAL")).removeprefix("./")
    if name in ("LOCAL", "Local", "local"):
        return path
    if re.search(r"[/\\%]|^LIST", name) or not name.isprintable():
        raise DataError("its voxels must be in one file, in the header's own folder")
    if not (path.parent / name).is_file():
        raise DataError(f"its voxels are in '{name}', which is missing. Copy both files.")
    return path.parent / name


def _check_whole(
    keys: Mapping[str, str], shape: tuple[int, ...], itemsize: int, stored_bytes: int
) -> None:
    """ITK fills in what a half-copied MetaImage lacks, so compare the lengths first."""
    encoding = keys.get("encoding", "raw").lower()
    packed = encoding.startswith("gz") or keys.get("compresseddata", "")[:1] in ("T", "t", "1")
    as_text = encoding in ("ascii", "text", "txt")
    check_length(shape, 1 if as_text else itemsize, stored_bytes, packed=packed)
    declared = keys.get("compresseddatasize", "")
    if packed and declared.isdecimal() and float(declared) > stored_bytes:
        raise DataError(CUT_SHORT)


def _affine(reader: Any) -> NDArray[np.float64]:
    axes = reader.GetDimension()
    n = min(axes, 3)
    affine = np.eye(4)
    with np.errstate(all="ignore"):
        steps = np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing()
    affine[:n, :n], affine[:n, 3] = steps[:n, :n], reader.GetOrigin()[:n]
    if not is_usable(affine):
        raise DataError("its header gives no usable voxel size. Export it again with its geometry.")
    return _SWAP_LPS_RAS @ affine


def _read(reader: Any, shape: tuple[int, ...], geometry: Geometry, oriented: bool) -> Volume:
    with _explained():
        image = sitk.ReadImage(reader.GetFileName(), imageIO=reader.GetImageIO())
    view = sitk.GetArrayViewFromImage(image)
    if view.size != math.prod(shape):
        raise DataError("the file changed while it was being read")
    if image.GetNumberOfComponentsPerPixel() > 1:
        view = np.moveaxis(view, -1, 0)
    with np.errstate(over="ignore"):
        array = view.astype(np.float32 if view.dtype.kind == "f" else view.dtype, order="C")
    return Volume(array.T.reshape(shape, order="F"), geometry.affine, oriented=oriented)
