"""The parts that the speed benchmarks' figures rest on."""

import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import modalshift
from modalshift.core.study import load_study


def test_a_process_is_charged_its_own_memory_and_not_its_parents(script):
    harness, ballast = script("harness"), np.ones(300_000_000, np.uint8)
    cost = harness.measure(sys.executable, "-c", "held = b'x' * 100_000_000")
    assert 100 < cost.peak_mb < 150 < ballast.nbytes / 1e6
    with pytest.raises(SystemExit, match="failed"):
        harness.measure(sys.executable, "-c", "raise SystemExit(3)")


def test_finished_work_is_kept_and_unfinished_work_starts_afresh(script, tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise InterruptedError

    kept, folder = script("harness").kept, tmp_path / "part"
    with pytest.raises(InterruptedError):
        kept(folder, interrupted)
    assert kept(folder, lambda folder: {"left": len([*folder.iterdir()])}) == {"left": 0}
    assert kept(folder, interrupted) == {"left": 0}


def test_labels_that_go_to_nnunet_and_back_score_perfectly(script, phantom_study, tmp_path):
    files, study = script("nnunet_files"), load_study(phantom_study)
    files.write_sources(study, tmp_path)
    for n in (1, 2, 3):
        shutil.copy(tmp_path / f"labelsTr/case{n}.nii.gz", tmp_path / f"ct_0{n}.nii.gz")
    source = study.domains["ct"]
    files.restore_masks(replace(study, tests={"ct": source}), "ct", tmp_path, tmp_path / "masks")
    scores = modalshift.evaluate(tmp_path / "masks", source.labels, study=phantom_study)
    assert scores.mean_dice == 1
