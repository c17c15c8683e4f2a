"""The quality score and its doubts, on a network whose every answer is known: it sorts by grey."""

import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import modalshift
from modalshift import DataError, Volume
from modalshift.inference.description import Description, DomainModel, Stage
from modalshift.inference.quality.borders import border_misfit
from modalshift.inference.quality.plausibility import is_cut_short, oddity, reference_of
from modalshift.inference.quality.score import FAILED_BELOW, score_quality
from modalshift.inference.quality.shapes import Shapes
from modalshift.inference.views import VIEWS, ViewEnsemble
from modalshift.io.formats.write import write_image
from modalshift.training.export import export_segmenters
from tests.scans import plan_with
from tests.studies import structures

ORGANS = structures(liver=6, spleen=300)
GREYS = np.array([0.04, 0.5, 1], np.float32)
AFFINE = np.diag([2.0, 2, 4, 1])


class ByGrey(torch.nn.Module):
    def forward(self, slices):
        return -200 * (slices - torch.tensor(GREYS).view(1, 3, 1, 1)) ** 2


def anatomy(liver=14, spleen=9):
    """Classes on (i, j, k): two balls, with these radii in pixels."""
    i, j, k = np.ogrid[:64, :64, :24]
    classes = np.zeros((64, 64, 24), np.uint8)
    for n, (centre, radius) in enumerate([(22, liver), (47, spleen)], start=1):
        classes[(i - centre) ** 2 + (j - centre) ** 2 + (2 * k - 23) ** 2 < radius**2] = n
    return classes


def scan_of(classes, noise=0.0, modality=None):
    greys = GREYS[classes] + noise * np.random.default_rng(0).normal(size=classes.shape)
    if not noise:
        greys[:, :2] = 0  # some air, for the intensities to be scaled from
    return Volume(greys.astype(np.float32), AFFINE, modality=modality)


def shapes_of(classes):
    return Shapes.of(classes.T, 3, 2, 4)


def reference(*cases):
    known = [np.ones(2, bool)] * len(cases)
    return reference_of(ORGANS.names, [shapes_of(each) for each in cases], known)


def save_model(folder, *sources):
    plan = plan_with(
        spacing=2,
        slice_step=4,
        patch=(64, 64),
        ct_window=(-1000, 1000),
        percentiles=(0, 99.9),
        widths=(8, 8, 8, 8),
    )
    stages = (Stage(plan=plan, members=(export_segmenters({"": ByGrey()}, plan, folder)[""],)),)
    Description(
        made_by="a test",
        method="source-only",
        finished=True,
        structures=ORGANS.members,
        domains={
            "ct": DomainModel(modality="CT", is_source=True, stages=stages),
            "mr": DomainModel(modality="MR", is_source=False, stages=stages),
        },
        reference=reference(*sources),
    ).write(folder)
    return modalshift.load(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), anatomy(13, 8), anatomy(15, 10))


def dice(one, other):
    return 2 * np.sum(one & other) / (one.sum() + other.sum())


def test_a_clear_scan_gets_a_high_score_and_no_doubts(model):
    scan = scan_of(anatomy())
    result = model.assess(scan)
    assert result.doubts == []
    assert 0.75 < result.quality <= 1
    assert result.quality == pytest.approx(np.mean([*result.structure_quality.values()]))
    assert dice(result.mask.array == 300, anatomy() == 2) > 0.9
    assert result.volumes_ml["spleen"] == pytest.approx((result.mask.array == 300).sum() * 0.016)
    assert np.array_equal(model.predict(scan).array, result.mask.array)


def test_the_score_falls_as_the_true_dice_does(model):
    results = [model.assess(scan_of(anatomy(), noise)) for noise in (0, 0.04, 0.08)]
    true = [dice(each.mask.array == 6, anatomy() == 1) for each in results]
    estimated = [each.structure_quality["liver"] for each in results]
    assert true == sorted(true, reverse=True)
    assert estimated == sorted(estimated, reverse=True)


def test_a_confident_mask_of_the_wrong_size_is_doubted(model):
    result = model.assess(scan_of(anatomy(liver=6)))
    assert any(doubt.startswith("liver is too small") for doubt in result.doubts)
    assert result.structure_quality["liver"] < FAILED_BELOW < result.structure_quality["spleen"]


def scored(classes, certainty=1.0):
    """As if a network had found `classes` in a scan of the usual anatomy."""
    image = (200 * scan_of(anatomy(), 0.02).array.T + 20).astype(np.uint8)
    known = reference(anatomy(13, 8), anatomy(15, 13))
    misfit = border_misfit(image, classes.T, 3)
    return score_quality(np.full(2, certainty), misfit, shapes_of(classes), ORGANS, known)


def test_a_spill_is_named_and_scores_less_than_the_truth_however_sure_the_network_is():
    true, spilt = scored(anatomy(), certainty=0.9), scored(anatomy(spleen=12))
    assert true.doubts == []
    assert spilt.concerning == {"spleen": "the outline strays from the scan's edges: spleen"}
    assert spilt.quality < true.quality
    assert spilt.by_structure[1] < 0.75


def test_an_outline_that_fits_as_badly_in_the_sources_labels_is_not_doubted():
    def doubts(misfit, usual):
        known = reference(anatomy()).model_copy(update={"misfits": {"liver": (0, usual, 1)}})
        shapes = shapes_of(anatomy())
        return score_quality(np.ones(2), np.array([misfit, 0]), shapes, ORGANS, known).doubts

    assert doubts(0.1, usual=0.01) and not doubts(0.1, usual=0.1)
    assert doubts(0.2, usual=0.2), "a low quality is doubted in any case"


def test_a_perfect_edge_does_not_save_an_unsure_mask():
    unsure = scored(anatomy(), certainty=0.5)
    assert unsure.quality < FAILED_BELOW
    assert unsure.doubts[-1] == "the model is unsure of liver, spleen"


def test_a_structure_that_the_scan_cuts_off_is_said_to_be_so_and_not_too_small(model):
    result = model.assess(scan_of(anatomy()[:, :, 11:14]))
    (doubt,) = result.doubts
    assert doubt.startswith("cut short") and doubt.endswith("liver, spleen")
    assert result.structure_doubts["spleen"].endswith(": spleen")
    (sideways,) = model.assess(scan_of(anatomy()[:, :48])).doubts
    assert sideways.startswith("cut short") and sideways.endswith(": spleen")


@pytest.mark.parametrize("recorded", [True, False])
def test_what_runs_off_the_sources_scans_too_is_not_cut_short(recorded):
    classes = anatomy(spleen=0)
    classes[45:50, 45:50] = 2
    known = (
        reference(classes) if recorded else reference(classes).model_copy(update={"bluntness": {}})
    )
    shapes = Shapes.of(classes[..., :12].T, 3, 2, 4, [[0, 11], [0, 63], [0, 63]])
    assert [is_cut_short(shapes, *each, known) for each in enumerate(ORGANS.names)] == [True, False]


def test_a_missing_structure_is_doubted_only_if_the_source_always_has_it(model, tmp_path):
    scan = scan_of(anatomy(spleen=0))
    ct = Volume(2000 * scan.array - 1000, AFFINE)
    ct.array[0, 0, 0] = 1
    always = model.assess(ct, domain="ct")
    assert any("not found" in doubt and "spleen" in doubt for doubt in always.doubts)
    sometimes = save_model(tmp_path, anatomy(), *[anatomy(spleen=0)] * 3).assess(ct, domain="ct")
    assert sometimes.doubts == []
    assert sometimes.quality > always.quality


def test_a_structure_beyond_a_short_scan_does_not_lower_the_score(model):
    def as_ct(classes):
        return Volume(2000 * GREYS[classes] - 999, AFFINE)

    short = model.assess(as_ct(anatomy()[:, :, 16:]), domain="ct")
    whole = model.assess(as_ct(anatomy(spleen=0)), domain="ct")
    assert short.volumes_ml["spleen"] == 0
    assert short.quality == short.structure_quality["liver"]
    assert whole.quality == whole.structure_quality["liver"] / 2


def test_an_empty_mask_scores_nothing(model):
    air = Volume(np.full((128, 128, 24), -1000.0), np.diag([1.0, 1, 4, 1]))
    air.array[:32] = -950
    air.array[1, 1, 0] = 1  # or these would not be Hounsfield units
    result = model.assess(air, domain="ct")
    assert not result.mask.array.any()
    assert result.quality == 0
    assert "empty" in result.doubts[-1]


def test_noise_is_called_noise(model):
    result = model.assess(Volume(np.random.default_rng(0).random((64, 64, 24)), AFFINE))
    assert "noise" in result.doubts[0]
    assert result.quality < FAILED_BELOW


@pytest.mark.parametrize(
    ("hounsfield", "stated", "domain", "words"),
    [
        (True, "CT", "mr", "the scan is CT"),
        (True, None, "mr", "look like CT"),
        (False, "MR", "ct", "the scan is MR"),
        (False, "PT", "mr", "the scan is PT"),
        (False, None, "ct", "not Hounsfield"),
    ],
)
def test_another_modality_gets_a_mask_that_is_flagged(model, hounsfield, stated, domain, words):
    scan = scan_of(anatomy(), modality=stated)
    result = model.assess(
        scan.with_array(2000 * scan.array - 1000) if hounsfield else scan, domain=domain
    )
    assert words in result.doubts[0]
    assert result.quality < FAILED_BELOW
    assert dice(result.mask.array == 6, anatomy() == 1) > 0.8


def test_a_ct_that_has_lost_its_hounsfield_units_is_refused(model):
    with pytest.raises(DataError, match="Hounsfield"):
        model.assess(scan_of(anatomy(), modality="CT"), domain="ct")


def test_one_bad_frame_puts_a_series_in_doubt(model):
    frames = [scan_of(anatomy()), scan_of(anatomy(liver=6))]
    good, bad = map(model.assess, frames)
    series = model.assess(Volume(np.stack([each.array for each in frames], axis=-1), AFFINE))
    assert series.doubts == bad.doubts
    assert series.quality == pytest.approx((good.quality + bad.quality) / 2)
    assert np.array_equal(series.mask.array[..., 1], bad.mask.array)


def test_predict_writes_a_doubtful_mask_and_warns_each_time(model, cli, tmp_path):
    write_image(scan_of(anatomy()), tmp_path / "scans" / "good.nii.gz")
    write_image(scan_of(anatomy(liver=6)), tmp_path / "scans" / "odd.nii.gz")
    for _ in range(2):
        status, out, err = cli("predict", model.folder, tmp_path / "scans", "-o", tmp_path / "out")
        assert status == 0
        assert "1 doubtful" in out
        assert "check odd" in err
        assert "check good" not in err
    assert (tmp_path / "out" / "odd.nii.gz").exists()
    with (tmp_path / "out" / "volumes.csv").open() as file:
        rows = {(row["case"], row["structure"]): row for row in csv.DictReader(file)}
    assert rows["good", "liver"]["doubts"] == ""
    assert "too small" in rows["odd", "liver"]["doubts"]
    assert float(rows["odd", "liver"]["quality"]) < float(rows["odd", "liver"]["case_quality"])


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_moved_back_to_where_it_was(view):
    rows, columns = np.mgrid[:48, :64].astype(np.float32)
    ramps = np.stack([rows / 48, columns / 64])[None] / 2 + 0.5
    back = view.through(lambda slices: slices ** (1 / view.gamma), ramps, ramps)
    assert np.abs(back - ramps)[..., 7:-7, 7:-7].max() < 1e-3


def test_a_network_that_ignores_the_image_disagrees_with_itself():
    blob = np.zeros((1, 2, 32, 32), np.float32)
    blob[:, 1, 8:14, 8:14] = 1
    blob[:, 0] = 1 - blob[:, 1]
    blind, seeing = ViewEnsemble(2), ViewEnsemble(2)
    blind.gather(lambda slices: blob.copy(), blob)
    seeing.gather(np.copy, blob)
    assert blind.agreement[0] < 0.5
    assert seeing.agreement[0] > 0.95


def test_shapes_match_geometry():
    shapes = shapes_of(anatomy())
    assert shapes.volume_ml == pytest.approx(4 / 3 * np.pi * np.array([2.8, 1.8]) ** 3, rel=0.05)
    assert shapes.section_cm2 == pytest.approx(np.pi * np.array([2.8, 1.8]) ** 2, rel=0.07)
    assert shapes.outline == pytest.approx([1, 1], abs=0.03)
    assert shapes.contacts.tolist() == [[1, 0, 0], [1, 0, 0]]
    assert shapes_of(anatomy()[:, :, 6:]).cut.tolist() == [True, False]


def test_a_cavity_without_its_wall_is_odd():
    cavity = anatomy(spleen=0) == 1
    walled = np.where(cavity, 1, 2 * ndimage.binary_dilation(cavity, iterations=2))
    broken = np.where((walled == 2) & (np.arange(64)[:, None] > 20), 0, walled)
    assert oddity(shapes_of(walled), 0, "liver", reference(walled))[0] == 0
    amount, way = oddity(shapes_of(broken), 0, "liver", reference(walled))
    assert amount > 0.4
    assert "border" in way


def test_what_nobody_drew_does_not_count_as_absent():
    shapes = [shapes_of(anatomy()), shapes_of(anatomy(spleen=0))]
    known = [np.array([True, True]), np.array([True, False])]
    assert reference_of(ORGANS.names, shapes, known).presence["spleen"] == 1


@given(st.integers(1, 6), st.integers(0, 2**32 - 1))
def test_flicker_counts_what_both_neighbours_contradict(slices, seed):
    stack = np.random.default_rng(seed).integers(3, size=(slices, 5, 4), dtype=np.uint8)
    shapes = Shapes.of(stack, 3, 1, 1)
    for n in (1, 2):
        bends = np.abs(np.diff((stack == n).astype(int), 2, axis=0)) == 2
        length = shapes.thinness[n - 1] * np.sum(stack == n)
        assert shapes.flicker[n - 1] * length == pytest.approx(bends.sum())


def test_a_mask_that_jumps_from_slice_to_slice_scores_less():
    steady, known = anatomy(), reference(anatomy())
    jumpy = steady.copy()
    jumpy[..., ::2] = np.roll(steady[..., ::2], 3, axis=0)
    scores = [
        score_quality(np.ones(2), np.zeros(2), shapes_of(each), ORGANS, known).quality
        for each in (steady, jumpy)
    ]
    assert scores[1] < scores[0] - 0.05
