"""What a release saved opens in every later one.

Each folder holds a phantom study, a model that the release trained on such phantoms, and what that
model gave. Never make one again: when a format changes, add a folder, and migrate the old ones.
"""

from pathlib import Path

import nibabel
import numpy as np
import pytest

import modalshift

pytestmark = pytest.mark.parametrize("saved", ["format-1"], indirect=True)


@pytest.fixture
def saved(request):
    return Path(__file__).parent / request.param


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def test_the_model_gives_the_mask_that_it_gave(saved, tmp_path):
    (mask,) = modalshift.predict(saved / "model", saved / "t2/images", tmp_path).masks["t2_01"]
    now, then = voxels(mask), voxels(saved / "mask.nii.gz")
    assert np.count_nonzero(now != then) < 0.02 * np.count_nonzero(then)


def test_the_model_gives_the_translation_that_it_gave(saved, tmp_path):
    made = modalshift.translate(saved, saved / "ct/images", tmp_path, source="ct", target="t2")
    now, then = voxels(*made.images["ct_01"]), voxels(saved / "translated.nii.gz")
    assert np.abs(now - then).mean() < 0.02 * then.mean()


def test_training_goes_on_from_the_model_with_the_study(saved, tmp_path):
    study, then = saved / "study.toml", voxels(saved / "mask.nii.gz")
    run = modalshift.train(study, tmp_path / "run", start_from=saved, steps=1, report=False)
    (mask,) = modalshift.predict(run, saved / "t2/images", tmp_path / "masks").masks["t2_01"]
    assert np.count_nonzero(voxels(mask) != then) < 0.3 * np.count_nonzero(then)
