"""Independent checks of what is written. Each skips its test where the program is absent."""

import shutil
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk

from tests.io.dicom.helpers import STRUCTURES


def _run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    command = [program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def validation_errors(path):
    lines = _run("dciodvfy", path).stderr.splitlines()
    assert {"Segmentation", "RTStructureSet"} & set(lines), lines
    return [line for line in lines if "Error" in line]


def assert_plastimatch_agrees(path, mask, *, xor=False):
    """Each of `STRUCTURES` in an RTSTRUCT has a Dice of 0.99 or more with `mask`."""
    folder, geometry = path.with_name(f"{path.name}-plastimatch"), mask.geometry
    folder.mkdir()
    grid = sitk.Image(geometry.shape, sitk.sitkUInt8)
    grid.SetSpacing(geometry.spacing)
    grid.SetOrigin(mask.affine[:3, 3] * (-1, -1, 1))
    grid.SetDirection((geometry.directions * (-1, -1, 1)).T.ravel())
    sitk.WriteImage(grid, folder / "grid.mha")
    options = ["--fixed", folder / "grid.mha", "--output-prefix", folder, *["--xor-contours"] * xor]
    done = _run("plastimatch", "convert", "--input", path, *options)
    assert done.returncode == 0, done.stdout + done.stderr
    for structure in STRUCTURES:
        ours = mask.array == structure.value
        if ours.any():
            theirs = sitk.GetArrayFromImage(sitk.ReadImage(folder / f"{structure.name}.mha")).T > 0
            dice = 2 * np.sum(ours & theirs) / (ours.sum() + theirs.sum())
            assert dice >= 0.99, f"{structure.name}: {dice}"
