import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import modalshift
from modalshift import Volume
from modalshift.postprocessing.cleaning import clean
from modalshift.postprocessing.probabilities import Probabilities
from modalshift.standalone import cleaning
from modalshift.standalone.graph import Graph, Value, declared
from tests.image_files import STORAGE_ORDERS, load_nifti
from tests.processes import output_of
from tests.scans import reordered, turned

EXAMPLE = Path(__file__).parents[2] / "examples" / "segment_with_onnx.py"


@pytest.fixture(scope="module")
def exported(trained_run, tmp_path_factory):
    return modalshift.export(trained_run, tmp_path_factory.mktemp("export") / "modèle 1.onnx").path


@pytest.fixture(scope="module")
def image(phantom_study):
    return Volume(*load_nifti(phantom_study.parent / "t2/test/t2_04.nii.gz"))


def comparing(run, folder, domain=None):
    """A check that a scan gets one mask from `run` and from its export."""
    model = modalshift.load(run)
    path = modalshift.export(run, folder / "model.onnx", domain=domain).path
    session = onnxruntime.InferenceSession(path)

    def check(volume):
        inputs = {"image": volume.array.astype(np.float32), "affine": volume.affine}
        (mask,), expected = (
            session.run(["mask"], inputs),
            model.predict(volume, domain=domain).array,
        )
        assert (mask.shape, mask.dtype) == (expected.shape, expected.dtype)
        # Sums in another order may tip a voxel that lies on a border.
        assert np.sum(mask != expected) <= 0.002 * np.count_nonzero(expected)
        return mask

    return check


def edited(run, folder, change):
    """A copy of a model whose description went through `change`."""
    path = shutil.copytree(run / "model", folder / "edited") / "model.json"
    change(description := json.loads(path.read_text()))
    path.write_text(json.dumps(description))
    return path.parent


def test_the_example_gives_the_same_mask_without_modalshift(
    exported, trained_run, phantom_study, image, tmp_path
):
    absent = "import sys; sys.modules.update(modalshift=None, torch=None, onnx=None)\n"
    scan = phantom_study.parent / "t2/test/t2_04.nii.gz"
    output_of(absent + EXAMPLE.read_text(), exported, scan, tmp_path / "mask.nii.gz")
    mask, affine = load_nifti(tmp_path / "mask.nii.gz")
    assert mask.any()
    np.testing.assert_array_equal(mask, modalshift.load(trained_run).predict(image).array)
    np.testing.assert_allclose(affine, image.affine)


def test_the_file_is_valid_and_describes_itself(exported, trained_run):
    onnx.checker.check_model(exported, full_check=True)
    facts = onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map
    assert json.loads(facts["structures"])["liver"] == 10 and facts["modality"] == "MR"
    assert trained_run.name.encode() not in exported.read_bytes()
    (network,) = (trained_run / "model").glob("segmenter*.onnx")
    assert exported.stat().st_size < 1.5 * network.stat().st_size


@pytest.mark.parametrize("follow_stack", [False, True])
def test_every_storage_order_of_an_oblique_scan(trained_run, image, tmp_path, follow_stack):
    def change(description):
        description["domains"]["t2"]["stages"][0]["plan"]["follow_stack"] = follow_stack

    check = comparing(edited(trained_run, tmp_path, change), tmp_path)
    oblique = Volume(image.array, turned(55 if follow_stack else 20) @ image.affine)
    for order in STORAGE_ORDERS[:: 5 if follow_stack else 1]:
        assert check(reordered(oblique, order)).any()


@pytest.mark.parametrize(("domain", "scan"), [("ct", "ct/images/ct_01"), ("t2", "t2/test/t2_05")])
def test_other_grids_and_fields_of_view(trained_run, phantom_study, tmp_path, domain, scan):
    check = comparing(trained_run, tmp_path, domain)
    array, affine = load_nifti(phantom_study.parent / f"{scan}.nii.gz")
    zoom = (3.1, 2.3, 5)
    assert check(Volume(ndimage.zoom(array, zoom, order=1), affine / [*zoom, 1])).any()
    assert check(Volume(np.pad(array, ((40, 3), (0, 25), (0, 0)), "edge"), affine)).any()
    assert check(Volume(array[:28, 4:], affine)).any()
    check(Volume(array, affine * [1.5, 1.5, 1, 1]))
    check(Volume(array[..., 4:5], affine))


def test_two_stages_several_members_and_large_label_values(trained_run, image, tmp_path):
    def change(description):
        (coarse,) = stages = description["domains"]["t2"]["stages"]
        finer = coarse["plan"] | {"spacing": 0.8 * coarse["plan"]["spacing"], "patch": [16, 16]}
        stages.append({"plan": finer, "members": coarse["members"] * 2})
        description["structures"][0]["value"] = 500

    check = comparing(edited(trained_run, tmp_path, change), tmp_path)
    assert check(image).max() == 500
    check(image.with_array(np.indices(image.array.shape)[0] ** 1.1))


@pytest.mark.parametrize("weight", [0.4, 3])
def test_refined_masks(trained_run, image, tmp_path, weight):
    def change(description):
        (stage,) = description["domains"]["t2"]["stages"]
        stage["plan"]["refine"], stage["choices"]["background_weight"] = True, weight

    check = comparing(edited(trained_run, tmp_path, change), tmp_path)
    plain = modalshift.load(trained_run).predict(image).array
    refined = check(image)
    assert np.sum(refined != plain) > 0.02 * np.count_nonzero(plain)
    assert (np.count_nonzero(refined) > np.count_nonzero(plain)) == (weight < 1)
    check(image.with_array(np.indices(image.array.shape)[0]))
    check(Volume(image.array[..., 4:5], image.affine))


@pytest.fixture(scope="module")
def cleaner():
    graph = Graph()
    given, made = (Value(graph, name, np.float32) for name in ("given", "made"))
    nodes = graph.finish([declared(given)], cleaning.clean(given, (1, None, 3)), declared(made))
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(nodes, opset_imports=opsets, ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString())


@given(seed=st.integers(0, 1000), background=st.floats(0, 1))
def test_the_graph_cleans_as_scipy_does(cleaner, seed, background):
    scores = ndimage.gaussian_filter(np.random.default_rng(seed).random((4, 4, 24, 24)), 0.7)
    scores[:, 0] += background**3
    probabilities = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
    (cleaned,) = cleaner.run(None, {"given": probabilities})
    expected = clean(Probabilities.of(probabilities), (1, None, 3)).whole()
    np.testing.assert_allclose(cleaned, expected, atol=1e-6)


def test_targets_that_differ_need_a_domain(trained_run, tmp_path, cli):
    model = edited(trained_run, tmp_path, lambda d: d["domains"]["ct"].update(is_source=False))
    status, _, err = cli("export", model, "-o", tmp_path / "model.onnx")
    assert status == 2 and "--domain" in err
    status, out, _ = cli("export", model, "-o", tmp_path / "model.onnx", "--domain", "CT")
    assert status == 0 and "CT scans" in out


def test_no_file_is_replaced_unasked(trained_run, exported, tmp_path, cli):
    (mine := tmp_path / "model.onnx").write_text("mine")
    assert cli("export", trained_run, "-o", mine).status == 2 and mine.read_text() == "mine"
    assert cli("export", trained_run, "-o", mine, "--overwrite").status == 0
    assert mine.read_bytes() == exported.read_bytes()
    model = shutil.copytree(trained_run / "model", tmp_path / "copy")
    for part in (next(model.glob("*.onnx")), model / "model.json", model):
        assert cli("export", model, "-o", part, "--overwrite").status == 2


def test_a_model_that_normalises_by_the_scan_is_shown_all_of_it(phantom_study, image, tmp_path):
    settings = {"randomise": False, "pseudo_labels": False}
    run = modalshift.train(
        phantom_study, tmp_path / "run", method="varda", settings=settings, steps=30, report=False
    )
    assert comparing(run.folder, tmp_path)(image).any()


@pytest.mark.parametrize("method", ["self-training", "varda", "disentangler", "synseg"])
def test_every_kind_of_plan_trains_reports_and_exports(
    phantom_study, trained_run, image, tmp_path, method
):
    (coarse,) = json.loads((trained_run / "plan.json").read_text())["stages"]
    fine = {"patch": [64, 64], "crop": [32, 32], "context": 2, "depth": 40, "refine": True}
    stages = [coarse | {"context": 1}, coarse | fine]
    (plan := tmp_path / "plan.json").write_text(json.dumps({"stages": stages}))
    steps = 100 if method == "self-training" else 8
    run = modalshift.train(
        phantom_study, tmp_path / "run", method=method, steps=steps, plan=plan, report=False
    )
    assert not modalshift.report(run).notes

    def change(description):
        description["domains"]["t2"]["stages"][1]["choices"]["clean_up"]["refine"][0] ^= True

    check = comparing(edited(run.folder, tmp_path, change), tmp_path)
    long = Volume(np.pad(image.array, ((0, 0), (0, 0), (30, 9))), image.affine)
    assert check(long).any() or steps < 100
