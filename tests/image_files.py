"""Writes NIfTI, NRRD and MetaImage files for tests, with none of the code under test."""

import gzip
from itertools import permutations, product

import nibabel
import numpy as np

AFFINE = np.array([[-1.5, 0, 0, 20], [0, 2, 0, -30], [0, 0, 4, 5], [0, 0, 0, 1.0]])
SHAPE = (9, 8, 5)
STORAGE_ORDERS = [
    np.column_stack([axes, signs])
    for axes in permutations(range(3))
    for signs in product((1, -1), repeat=3)
]
_NRRD_TYPES = {"float32": "float", "float64": "double"}


def noise(shape=SHAPE, dtype=np.int16, seed=0):
    return np.random.default_rng(seed).integers(0, 200, shape).astype(dtype)


def blocks(values=(1, 2), dtype=np.uint8):
    """A label map of SHAPE with no symmetry: a large block, and a small one beside it."""
    array = np.zeros(SHAPE, dtype)
    array[1:5, 1:6, 1:4] = values[0]
    array[6:8, 2:4, :2] = values[1]
    return array


def save_nifti(path, array=None, affine=AFFINE, **fields):
    """Write with nibabel, then set `fields` in the header exactly as given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    array = noise() if array is None else array
    content = nibabel.Nifti1Image(array, affine, dtype=array.dtype).to_bytes()
    header = nibabel.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    content = header.binaryblock + content[348:]
    path.write_bytes(gzip.compress(content, 1) if path.name.lower().endswith(".gz") else content)
    return path


def load_nifti(path):
    """The stored values, and the affine."""
    image = nibabel.load(path)
    return np.asanyarray(image.dataobj), image.affine


def save_nrrd(path, array, affine=AFFINE, fields=None, *, encoding="gzip"):
    """A 4D array has its last axis stored first, as the layers of a segmentation are."""
    lps = np.diag([-1, -1, 1, 1]) @ affine
    *axes, origin = (f"({x},{y},{z})" for x, y, z in lps[:3].T)
    layered = array.ndim == 4
    stored = np.moveaxis(array, -1, 0) if layered else array
    lines = [
        "NRRD0004",
        f"type: {_NRRD_TYPES.get(array.dtype.name, array.dtype)}",
        f"dimension: {array.ndim}",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, stored.shape))}",
        f"space directions: {'none ' * layered}{' '.join(axes)}",
        f"kinds: {'list ' * layered}domain domain domain",
        "endian: little",
        f"encoding: {encoding}",
        f"space origin: {origin}",
        *(f"{key}:={value}" for key, value in (fields or {}).items()),
    ]
    voxels = stored.tobytes(order="F")
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = gzip.compress(voxels, mtime=0) if encoding == "gzip" else voxels
    path.write_bytes("\n".join(lines).encode() + b"\n\n" + voxels)
    return path


def save_segments(path, regions, affine=AFFINE):
    """A `.seg.nrrd` of (name, voxels), each on a layer of its own with the value 1."""
    fields = {}
    for n, (name, _) in enumerate(regions):
        fields |= {f"Segment{n}_Name": name, f"Segment{n}_Layer": n, f"Segment{n}_LabelValue": 1}
    layers = np.stack([voxels for _, voxels in regions], axis=-1).astype(np.uint8)
    return save_nrrd(path, layers if len(regions) > 1 else layers[..., 0], affine, fields)


def save_mha(path, array, affine=AFFINE, *, compress=False):
    import SimpleITK as sitk

    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(array.T)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path, useCompression=compress)
    return path


def oblique(affine=AFFINE):
    turn = np.eye(4)
    turn[:3, :3] = nibabel.eulerangles.euler2mat(0.3, -0.2, 0.5)
    return turn @ affine
