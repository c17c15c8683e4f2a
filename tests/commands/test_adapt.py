import shutil
from pathlib import Path

import numpy as np
import pytest

import modalshift
from modalshift.inference.description import Description
from modalshift.training.adapting import AdaptingStages, Evidence
from tests.commands.test_train import ctrl_c_at
from tests.image_files import load_nifti
from tests.scans import dice

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture(scope="module")
def scans(phantom_study):
    return phantom_study.parent / "t2/images"


@pytest.fixture(scope="module")
def received(trained_run, tmp_path_factory):
    """A model as it is shared: without its run."""
    return shutil.copytree(trained_run / "model", tmp_path_factory.mktemp("shared") / "model")


@pytest.fixture
def it_helps(monkeypatch):
    monkeypatch.setattr(AdaptingStages, "_why_not", lambda *_: "")
    monkeypatch.delattr(AdaptingStages, "_budget")


def mask(model, scan, **options):
    return modalshift.load(model).predict(scan, **options).array


def test_a_model_gains_a_domain_and_keeps_its_own(cli, received, scans, tmp_path, it_helps):
    files = sorted(scans.iterdir())
    status, out, _ = cli("adapt", received, *files[:2], "-o", tmp_path, "--steps", 12)
    assert status == 0 and "local: " in out and "t2: " not in out
    before, after = Description.read(received), Description.read(tmp_path / "model")
    assert after.domains == before.domains | {"local": after.domains["local"]}
    assert after.training.cases == {"local": 2} and after.training.start_from == before.identity
    np.testing.assert_array_equal(mask(tmp_path, files[2], domain="t2"), mask(received, files[2]))
    np.testing.assert_array_equal(
        mask(tmp_path, files[2]), mask(tmp_path, files[2], domain="local")
    )
    assert not np.array_equal(mask(tmp_path, files[2]), mask(received, files[2]))
    assert (tmp_path / "report.html").read_text().count("Before adapting") == 2
    assert modalshift.load(tmp_path).network() is not None


def test_the_received_network_goes_on_judging_the_masks(received, scans, tmp_path, it_helps):
    first = modalshift.adapt(received, scans, tmp_path / "first", steps=8, report=False)
    again = modalshift.adapt(first, scans, tmp_path / "again", steps=2, report=False)
    model, scan = modalshift.load(again), next(scans.iterdir())
    local = model.description.domains["local"]
    (stage,) = local.stages
    assert (stage.witness,) == Description.read(received).domains["t2"].stages[0].members

    judged = model.assess(scan)
    alone = local.model_copy(update={"stages": (stage.model_copy(update={"witness": None}),)})
    model.description.domains["local"] = alone
    unjudged = model.assess(scan)
    assert judged.quality < unjudged.quality
    np.testing.assert_array_equal(judged.mask.array, unjudged.mask.array)


def test_where_adapting_does_harm_the_received_weights_are_kept(
    received, phantom_study, scans, tmp_path, caplog, monkeypatch
):
    monkeypatch.delattr(AdaptingStages, "_budget")
    study = tmp_path / "study.toml"
    structures = phantom_study.read_text().partition("[domains")[0]
    study.write_text(f"{structures}[domains.ours]\nmodality = 'MR'\nimages = '{scans}'")
    with pytest.raises(modalshift.DataError, match="no domain has labels"):
        modalshift.train(study, tmp_path / "run", steps=1)
    ruinous = {"optimiser.rate": 3.0}
    run = modalshift.train(
        study, tmp_path / "run", start_from=received, steps=6, settings=ruinous, report=False
    )
    assert "The received weights are kept" in caplog.text
    scan = next(scans.iterdir())
    np.testing.assert_array_equal(mask(run, scan), mask(received, scan))


@pytest.mark.parametrize(("oddity", "steps"), [(0.0, 1), (0.5, 5)])
def test_one_scan_is_learnt_from_only_if_its_mask_is_odd(
    received, scans, tmp_path, monkeypatch, oddity, steps
):
    monkeypatch.setattr(AdaptingStages, "_evidence", lambda *_: Evidence(oddity, 0.05))
    run = modalshift.adapt(received, next(scans.iterdir()), tmp_path, steps=5, report=False)
    assert run.record.steps_taken == (steps,)


@pytest.mark.parametrize(("oddity", "is_kept"), [(0.05, False), (0.2, True)])
def test_masks_that_stay_implausible_are_not_taken(
    received, scans, tmp_path, monkeypatch, oddity, is_kept
):
    found = iter([Evidence(0.5, 0.05), Evidence(0.5, 0.05), Evidence(oddity, 0)])
    monkeypatch.setattr(AdaptingStages, "_evidence", lambda *_: next(found))
    run = modalshift.adapt(received, scans, tmp_path, steps=2, report=False)
    assert modalshift.load(run).domain_for(None).stages[-1].choices.went_back == is_kept


@pytest.mark.parametrize(("usual", "steps"), [(0.0, 5), (0.1, 1)])
def test_outlines_that_fit_edges_as_the_sources_labels_do_are_left_alone(
    received, scans, tmp_path, monkeypatch, usual, steps
):
    monkeypatch.setattr("modalshift.training.adapting.mean_oddity", lambda *_: 0.0)
    monkeypatch.setattr("modalshift.training.adapting.border_misfit", lambda *a: [0.1] * (a[2] - 1))
    model, known = shutil.copytree(received, tmp_path / "model"), Description.read(received)
    misfits = dict.fromkeys(known.reference.misfits, (0, usual, 1))
    reference = known.reference.model_copy(update={"misfits": misfits})
    known.model_copy(update={"reference": reference}).write(model)
    run = modalshift.adapt(model, scans, tmp_path / "run", steps=5, report=False)
    assert run.record.steps_taken == (steps,)


def test_corrections_are_learnt_from(received, phantom_study, tmp_path):
    scan, truth = (
        phantom_study.parent / "t2/test/t2_04.nii.gz",
        phantom_study.parent / "truth/t2/t2_04.nii.gz",
    )
    (tmp_path / "drawn").mkdir()
    shutil.copy(truth, tmp_path / "drawn")
    run = modalshift.adapt(
        received, scan, tmp_path / "run", corrections=tmp_path / "drawn", steps=40, report=False
    )
    labels = load_nifti(truth)[0]
    before, after = (
        np.mean(
            [dice(mask(model, scan) == value, labels == value) for value in np.unique(labels)[1:]]
        )
        for model in (received, run)
    )
    assert after > before


def test_a_stopped_run_resumes_to_the_same_model(received, scans, tmp_path, it_helps):
    options = {"steps": 8, "report": False, "resume": True}
    whole = modalshift.adapt(received, scans, tmp_path / "whole", **options)
    with ctrl_c_at(3):
        modalshift.adapt(received, scans, tmp_path / "stopped", **options)
    with pytest.raises(modalshift.UsageError, match="other scans or options"):
        modalshift.adapt(received, next(scans.iterdir()), tmp_path / "stopped", **options)
    resumed = modalshift.adapt(received, scans, tmp_path / "stopped", report=False, resume=True)
    assert Description.read(resumed.model) == Description.read(whole.model)


def test_a_model_of_format_1_is_adapted_and_still_translates(tmp_path, it_helps):
    scans = FORMAT_1 / "t2/images"
    run = modalshift.adapt(FORMAT_1 / "model", scans, tmp_path / "run", steps=3, report=False)
    assert mask(run, next(scans.iterdir())).any()
    assert not modalshift.translate(run, scans, tmp_path / "ct", source="t2", target="ct").failures


def test_ct_is_told_from_mr_by_its_values(received, phantom_study, tmp_path):
    run = modalshift.adapt(
        received, phantom_study.parent / "ct/images", tmp_path, steps=1, report=False
    )
    assert Description.read(run.model).domains["local"].modality == "CT"


@pytest.mark.parametrize(
    ("options", "cause"), [(["--name", "T2"], "another --name"), (["--domain", "t9"], "no domain")]
)
def test_wrong_usage_writes_nothing(cli, received, scans, tmp_path, options, cause):
    status, _, err = cli("adapt", received, scans, "-o", tmp_path / "run", *options)
    assert status == 2 and cause in err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("after", "scans", "cause"),
    [
        (Evidence(0.08, 0.04), 3, None),
        (Evidence(0.02, 0.09), 1, None),
        (Evidence(0.08, 0.04), 2, "fewer than 3 scans"),
        (Evidence(0.08, 0.049), 9, "edges"),
        (Evidence(0.12, 0.0), 9, "still unlike"),
        (Evidence(0.2, 0.0), 9, "strayed"),
    ],
)
def test_adapted_weights_must_be_clearly_better(after, scans, cause):
    objection = after.objection(Evidence(oddity=0.08, misfit=0.05), scans)
    assert cause in objection if cause else not objection
