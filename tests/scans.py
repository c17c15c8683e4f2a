"""Scans, plans and stores made in memory."""

import nibabel
import numpy as np

from modalshift.core.labels import Labels
from modalshift.core.plan import Plan
from modalshift.core.volume import Volume
from modalshift.preparation.orientation import AXIAL
from modalshift.preparation.samples import Sample
from modalshift.preparation.store import Prepared, Store


def plan_with(**changes):
    """An axial plan for two structures."""
    fields = {
        "directions": AXIAL.tolist(),
        "follow_stack": False,
        "spacing": 4,
        "slice_step": 1,
        "patch": (32, 32),
        "ct_window": (-200, 300),
        "rotate_freely": False,
        "mirror": False,
        "widths": (16, 16, 16, 16),
        "pieces": (1, 1),
    }
    return Plan(**fields | changes)


def reordered(volume, order):
    """The same voxels at the same places in the patient, stored in another order by nibabel."""
    image = nibabel.Nifti1Image(volume.array, volume.affine, dtype=volume.array.dtype)
    image = image.as_reoriented(order)
    return Volume(np.asarray(image.dataobj), image.affine)


def turned(degrees, axis=0):
    """A 4 x 4 rotation about one of the patient's axes."""
    affine = np.eye(4)
    affine[:3, :3] = nibabel.quaternions.angle_axis2mat(np.radians(degrees), np.eye(3)[axis])
    return affine


def dice(one, other):
    return 2 * np.sum(one & other) / (one.sum() + other.sum())


def body(
    organs,
    *,
    domain="ct",
    modality="CT",
    labelled=True,
    shape=(64, 56, 8),
    spacing=(4, 4, 10),
    turn=None,
    oriented=True,
    hounsfield=150,
):
    """An elliptic body of 220 x 180 mm.

    `organs` has, for each structure, a list of cylinders (x, y, radius) in mm from the middle.
    """
    x, y, _ = (
        (index - (n - 1) / 2) * step
        for index, n, step in zip(np.indices(shape), shape, spacing, strict=True)
    )
    image = np.where((x / 110) ** 2 + (y / 90) ** 2 < 1, 30, -1000).astype(np.int16)
    classes = np.zeros(shape, np.uint8)
    for n, cylinders in enumerate(organs, start=1):
        for across, down, radius in cylinders:
            classes[np.hypot(x - across, y - down) < radius] = n
    image[classes > 0] = hounsfield
    affine = (np.eye(4) if turn is None else turn) @ np.diag([*spacing, 1.0])
    volume = Volume(image if modality == "CT" else image + 1000, affine, oriented=oriented)
    labels = Labels(classes, (True,) * len(organs), (False,) * len(organs))
    return Sample(domain, "case", modality, labelled, volume, labels if labelled else None)


TWO_ORGANS = [[(-50, 10, 45)], [(55, -20, 28)]]


def small_store(folder, *, targets=("t1", "t2"), plan=None):
    """Two different scans of the source "ct" and of each target, at 32 x 32 pixels."""
    plan, rng, scans = plan or plan_with(spacing=8), np.random.default_rng(0), []
    for domain in ("ct", *targets):
        for _ in range(2):
            is_source = domain == "ct"
            sample = body(
                np.array(TWO_ORGANS) + rng.uniform(-8, 8, (2, 1, 3)),
                domain=domain,
                modality="CT" if is_source else "MR",
                labelled=is_source,
                hounsfield=150 if is_source else -400,
            )
            sample.volume.array[:] += rng.integers(0, 40, sample.volume.array.shape, np.int16)
            scans.append(Prepared.of(sample, plan))
    return Store.write(folder, "key", plan, scans)
