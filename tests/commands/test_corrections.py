"""Going on from a model, learning from corrections, and keeping them out of the scores."""

import logging
import shutil

import nibabel
import numpy as np
import pytest
import safetensors.numpy

import modalshift
from modalshift import DataError, UsageError
from modalshift.core.errors import InterruptedRunError
from modalshift.core.run import Plans, Run
from modalshift.core.study import load_study
from modalshift.preparation.store import Store
from modalshift.study.overlap import overlaps
from modalshift.training.fitting.trainer import Trainer


@pytest.fixture
def study(phantom_study, tmp_path):
    """A copy of the phantoms' study, whose target has an empty folder of corrections."""
    folder = shutil.copytree(phantom_study.parent, tmp_path / "study")
    (folder / "fixes").mkdir()
    edit(
        folder / "study.toml", 'images = "t2/images"', 'images = "t2/images"\ncorrections = "fixes"'
    )
    return folder / "study.toml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def save_again(source, destination, change=lambda array: None):
    """As a viewer does: the same grid, but other bytes."""
    image = nibabel.load(source)
    array = np.asarray(image.dataobj).astype(np.int16)
    change(array)
    nibabel.save(nibabel.Nifti1Image(array, image.affine), destination)


def mend(array):
    array[20:26, 20:26, 4] = np.where(array[20:26, 20:26, 4], 0, array.max())


def taught(run):
    scans = Store(run.folder / "store").scans
    return [scan.case for scan in scans if not scan.is_source and scan.first_label is not None]


def weights(run):
    (path,) = Run(run).model.glob("*.safetensors")
    return safetensors.numpy.load_file(path)


def test_a_shared_model_folder_is_enough_to_go_on_from(trained_run, study, tmp_path):
    shared = shutil.copytree(trained_run / "model", tmp_path / "shared")
    run = modalshift.train(study, tmp_path / "next", start_from=shared, steps=2)
    before, after = weights(trained_run), weights(run.folder)
    moved = max(np.abs(after[key] - before[key]).max() for key in before if key.endswith("weight"))
    assert 0 < moved < 0.01
    assert run.plan_file.read_text() == Run(trained_run).plan_file.read_text()
    first, now = Run(trained_run).record.request.settings, run.record.request.settings
    assert now["pseudo_start"] == 0
    assert now["optimiser"]["rate"] < first["optimiser"]["rate"]


def test_both_stages_go_on(study, trained_run, tmp_path):
    plans = Plans.read(Run(trained_run).plan_file)
    two = tmp_path / "two.json"
    two.write_text(plans.model_copy(update={"stages": plans.stages[-1:] * 2}).model_dump_json())
    first = modalshift.train(study, tmp_path / "first", plan=two, steps=3, seed=1)
    second = modalshift.train(study, tmp_path / "second", start_from=first, steps=3, seed=2)
    heads = [
        [
            safetensors.numpy.load_file(run.model / stage.members[0].weights)["head.weight"]
            for stage in modalshift.load(run).domain_for("t2").stages
        ]
        for run in (first, second)
    ]
    assert len(heads[1]) == 2
    assert 0 < np.abs(np.subtract(*heads)).max() < 0.005


def test_resuming_gives_the_same_model_even_if_the_parent_is_gone(
    trained_run, study, tmp_path, monkeypatch
):
    parent = shutil.copytree(trained_run / "model", tmp_path / "parent")
    whole = modalshift.train(study, tmp_path / "whole", start_from=parent, steps=5)
    take_step = Trainer.take_step

    def stumble(trainer, progress):
        if trainer.steps_taken == 3:
            raise InterruptedRunError("stopped")
        return take_step(trainer, progress)

    with monkeypatch.context() as patch, pytest.raises(InterruptedRunError):
        patch.setattr("modalshift.training.fitting.loop.CHECKPOINT_SECONDS", 0)
        patch.setattr(Trainer, "take_step", stumble)
        modalshift.train(study, tmp_path / "cut", start_from=parent, steps=5)
    shutil.rmtree(parent)
    resumed = modalshift.train(study, tmp_path / "cut", resume=True)
    assert modalshift.load(resumed).description == modalshift.load(whole).description


def test_the_models_own_masks_are_named_and_left_out(trained_run, study, tmp_path, cli):
    masks, fixes = tmp_path / "masks", study.parent / "fixes"
    modalshift.predict(trained_run, study.parent / "t2" / "images", masks)
    save_again(masks / "t2_01.nii.gz", fixes / "t2_01.nii.gz", mend)
    for name in ("t2_02.nii.gz", "t2_03.nii.gz"):
        save_again(masks / name, fixes / name)
    options = "--from", trained_run, "--steps", 2, "--approve", "t2_03"
    status, _, err = cli("train", study, "-o", tmp_path / "next", *options)
    assert status == 0
    assert "left out: t2_02." in err
    assert taught(Run(tmp_path / "next")) == ["t2_01", "t2_03"]
    assert "t2_0" not in (tmp_path / "next" / "model" / "model.json").read_text()

    # The next model's masks differ from these, which are still nobody's work.
    third = modalshift.train(study, tmp_path / "third", start_from=tmp_path / "next", steps=1)
    assert "t2_02" not in taught(third)
    assert "t2_01" in taught(third)


def test_masks_may_be_mended_where_predict_wrote_them(trained_run, study, tmp_path, caplog):
    fixes = study.parent / "fixes"
    modalshift.predict(trained_run, study.parent / "t2" / "images", fixes)
    save_again(fixes / "t2_02.nii.gz", fixes / "t2_02.nii.gz", mend)
    with caplog.at_level(logging.WARNING):
        run = modalshift.train(study, tmp_path / "afresh", steps=1)
    assert taught(run) == ["t2_02"]
    assert "left out: t2_01, t2_03" in caplog.text


def test_mistakes_are_refused_before_anything_is_written(trained_run, study, tmp_path):
    def refusal(kind, **options):
        with pytest.raises(kind) as error:
            modalshift.train(study, tmp_path / "next", steps=1, **options)
        assert not (tmp_path / "next").exists()
        return str(error.value)

    assert "holds no model" in refusal(DataError, start_from=study.parent)
    assert "no correction" in refusal(UsageError, start_from=trained_run, approved=["t2_01"])
    assert "--plan" in refusal(UsageError, start_from=trained_run, plan=trained_run / "plan.json")
    edit(study, "liver", "pancreas")
    assert "pancreas" in refusal(DataError, start_from=trained_run)


def test_a_method_with_another_network_is_refused(trained_run, study, tmp_path):
    with pytest.raises(UsageError, match=r"--method \(self-training\)"):
        modalshift.train(study, tmp_path / "next", start_from=trained_run, method="varda", steps=1)


def test_the_model_knows_the_sources_volumes(trained_run, phantom_study):
    labels = [nibabel.load(path) for path in (phantom_study.parent / "ct" / "labels").iterdir()]
    model = modalshift.load(trained_run)
    liver = model.structures.members[0]
    volumes = [
        (np.asarray(each.dataobj) == liver.value).sum() * np.prod(each.header.get_zooms()) / 1000
        for each in labels
    ]
    span = model.description.reference.volumes_ml[liver.name]
    assert span == pytest.approx(sorted(volumes), rel=0.1)


def test_a_test_case_whose_labels_were_trained_on_is_found_under_any_name(
    trained_run, study, tmp_path
):
    folder = study.parent
    assert overlaps(load_study(study))["t2"].notes == []
    turned = nibabel.load(folder / "t2/test/t2_04.nii.gz").as_reoriented([[1, 1], [0, -1], [2, 1]])
    nibabel.save(turned, folder / "t2/images/copy.nii")
    truth = nibabel.load(folder / "truth/t2/t2_04.nii.gz").as_reoriented([[1, 1], [0, -1], [2, 1]])
    nibabel.save(truth, folder / "fixes/copy.nii")
    shutil.copy(folder / "t2/test/t2_05.nii.gz", folder / "t2/images/other.nii.gz")
    found = overlaps(load_study(study))["t2"]
    assert (found.trained_on, found.seen_unlabelled) == (("t2_04",), ("t2_05",))

    first = modalshift.train(study, tmp_path / "first", start_from=trained_run, steps=1)
    (folder / "fixes/copy.nii").unlink()
    second = modalshift.train(study, tmp_path / "second", start_from=first, steps=1)
    assert overlaps(load_study(study))["t2"].trained_on == ()
    assert overlaps(load_study(study), second)["t2"].trained_on == ("t2_04",)


def test_evaluate_leaves_out_a_corrected_test_case(cli, trained_run, study, tmp_path):
    folder, truth = study.parent, study.parent / "truth/t2"
    masks = shutil.copytree(truth, tmp_path / "masks")

    def scored(**options):
        return {row.case for row in modalshift.evaluate(masks, truth, study=study, **options).rows}

    everyone = scored()
    shutil.copy(folder / "t2/test/t2_04.nii.gz", folder / "t2/images/copy.nii.gz")
    shutil.copy(truth / "t2_04.nii.gz", folder / "fixes/copy.nii.gz")
    assert everyone - scored() == {"t2_04"}
    assert "labels were trained on: t2_04" in cli("evaluate", masks, truth, "--study", study)[1]
    with pytest.raises(DataError, match="no case is left"):
        modalshift.evaluate(masks / "t2_04.nii.gz", truth / "t2_04.nii.gz", study=study)

    run = modalshift.train(study, tmp_path / "run", start_from=trained_run, steps=1, report=False)
    (folder / "fixes/copy.nii.gz").unlink()
    assert scored() == everyone
    assert everyone - scored(run=run) == {"t2_04"}


def test_evaluate_says_when_the_truth_is_training_data_or_overlap_is_unknown(study):
    labels, truth = study.parent / "ct/labels", study.parent / "truth/t2"
    assert "trains on" in modalshift.evaluate(labels, labels, study=study).notes[0]
    shutil.rmtree(study.parent / "ct/images")
    result = modalshift.evaluate(truth, truth, study=study)
    assert result.mean_dice == 1
    assert "not checked" in result.notes[0]


def test_another_scan_of_a_corrected_patient_is_scored_with_a_note(study):
    folder = study.parent
    shutil.copy(folder / "t2/images/t2_01.nii.gz", folder / "t2/images/t2_04_frame12.nii.gz")
    save_again(folder / "t2/images/t2_01.nii.gz", folder / "fixes/t2_04_frame12.nii.gz")
    found = overlaps(load_study(study))["t2"]
    assert (found.trained_on, found.same_patient) == ((), ("t2_04",))
    assert "same patient: t2_04" in found.notes[0]
