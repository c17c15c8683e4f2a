"""Which files make which scans."""

import re
import shutil

import numpy as np
import pytest
from pydicom import dcmread, uid

from modalshift.core.errors import DataError
from tests import dicom_files as files
from tests.dicom_files import axial_affine, write_series
from tests.io.dicom.helpers import find_in, noise, oblique_affine, only_scan

ONE_SERIES = {"series": "one", "study": "one", "modality": "MR"}


def contents(folder):
    return sorted(scan.read().array.tobytes() for scan in find_in(folder).scans)


def as_contents(*arrays):
    return sorted(array.tobytes() for array in arrays)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("EchoNumbers", (1, 2)),
        ("EchoTime", (2.3, 4.6)),
        ("ImageType", (["ORIGINAL", "PRIMARY", "M"], ["ORIGINAL", "PRIMARY", "P"])),
        ("ComplexImageComponent", ("MAGNITUDE", "PHASE")),
        ("DiffusionBValue", (0.0, 800.0)),
        ("SeriesInstanceUID", ("1.2.3", "1.2.4")),
    ],
)
def test_two_contrasts_in_one_folder_are_two_scans(tmp_path, keyword, values):
    array = noise(4, 3, 3, 2)
    write_series(
        tmp_path, array, modality="MR", TriggerTime=None, **{keyword: lambda k, t: values[t]}
    )
    assert contents(tmp_path) == as_contents(array[..., 0], array[..., 1])
    assert len({scan.name for scan in find_in(tmp_path).scans}) == 2


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_phase_images_that_only_a_private_tag_marks_are_split_off(tmp_path, syntax):
    array = noise(4, 3, 3, 2)
    for n, data in enumerate(files.series_datasets(array, axial_affine(), modality="MR")):
        data.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", n % 2)
        files.save(data, tmp_path / str(n), syntax=syntax)
    assert contents(tmp_path) == as_contents(array[..., 0], array[..., 1])


def test_echoes_in_one_enhanced_file_are_split(tmp_path):
    array = noise(4, 3, 3, 2)
    files.write_enhanced(tmp_path / "a", array, modality="MR", EchoTime=lambda k, t: 2 + t)
    assert contents(tmp_path) == as_contents(array[..., 0], array[..., 1])


def test_contrast_phases_of_a_ct_are_split(tmp_path):
    array = noise(4, 3, 3, 2)
    write_series(tmp_path, array, TriggerTime=None, AcquisitionNumber=lambda k, t: t + 1)
    assert contents(tmp_path) == as_contents(array[..., 0], array[..., 1])


@pytest.mark.parametrize(
    "drift",
    [
        {"EchoTime": lambda k, t: 1.5 + k % 2 / 10},
        {"AcquisitionNumber": lambda k, t: k // 2},
        {"AcquisitionNumber": lambda k, t: k % 2},
        {"ImageOrientationPatient": lambda k, t: [1, 0, k % 2 * 1e-5, 0, 1, 0]},
    ],
)
def test_tags_that_drift_within_a_stack_do_not_split_it(tmp_path, drift):
    write_series(tmp_path, noise(4, 3, 6), **drift)
    assert np.array_equal(only_scan(tmp_path).read().array, noise(4, 3, 6))


@pytest.mark.parametrize(
    "tags",
    [
        {"InstanceNumber": lambda k, t: 100 - t},
        {"TriggerTime": None},
        {"TriggerTime": lambda k, t: 300 - t, "TemporalPositionIdentifier": lambda k, t: t + 1},
    ],
)
def test_frames_at_one_position_are_a_fourth_axis(tmp_path, tags):
    array = noise(4, 3, 2, 11)
    write_series(tmp_path, array, names="{}", modality="MR", **tags)
    scan = only_scan(tmp_path)
    assert scan.frames == 11 and np.array_equal(scan.read().array, array)


def test_a_cine_that_lacks_a_frame_is_refused_even_when_resampling(tmp_path):
    write_series(tmp_path, noise(4, 3, 3, 4), modality="MR")[5].unlink()
    with pytest.raises(DataError, match=r"most positions have 4, but that of 0004\.dcm has 3"):
        only_scan(tmp_path).read(uneven_slices="resample")


def breath_hold(folder, array, k, number, depth=1):
    affine = oblique_affine()
    affine[:3, 3] += k * affine[:3, 2]
    tags = {"SeriesNumber": number, "SeriesDescription": f"cine_sax_b{number}"}
    piece = array[:, :, k : k + depth]
    write_series(folder / str(number), piece, affine, modality="MR", study="one", **tags)


@pytest.mark.parametrize(("shape", "depth"), [((4, 3, 4, 3), 1), ((4, 3, 4, 3), 2), ((4, 3, 4), 1)])
def test_a_stack_spread_over_series_is_joined(tmp_path, shape, depth):
    for k in range(0, 4, depth):
        breath_hold(tmp_path, noise(*shape), k, 10 + k, depth)
    assert np.array_equal(only_scan(tmp_path).read().array, noise(*shape))


def test_a_repeated_breath_hold_replaces_the_earlier_one(tmp_path):
    array = noise(4, 3, 3, 2)
    breath_hold(tmp_path, noise(4, 3, 3, 2, seed=1), 1, 9)
    for k in range(3):
        breath_hold(tmp_path, array, k, 10 + k)
    assert np.array_equal(only_scan(tmp_path).read().array, array)
    assert "taken again in series 11" in find_in(tmp_path).skipped[0][1]


def test_a_whole_stack_taken_twice_is_two_scans(tmp_path):
    arrays = [noise(4, 3, 3, 2, seed=seed) for seed in range(2)]
    for n, k in np.ndindex(2, 3):
        breath_hold(tmp_path, arrays[n], k, 10 * n + k)
    assert contents(tmp_path) == as_contents(*arrays)


def test_localizers_reports_and_pictures_are_skipped_and_other_files_passed_over(tmp_path):
    array, flat = noise(4, 3, 3), noise(4, 3, 1)
    write_series(tmp_path / "scan", array, **ONE_SERIES)
    write_series(tmp_path / "key", flat, oblique_affine((90, 0, 0)), **ONE_SERIES)
    write_series(tmp_path / "typed", flat, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_series(tmp_path / "named", flat, modality="MR", SeriesDescription="t2_Localiser")
    for n, angles in enumerate([(0, 0, 0), (90, 0, 0), (0, 90, 0)]):
        write_series(tmp_path / f"plane{n}", flat, oblique_affine(angles), series="3", study="3")
    write_series(tmp_path / "report", flat, SOPClassUID=uid.BasicTextSRStorage, PixelData=None)
    screen = {"ImageType": ["DERIVED", "SECONDARY"], "ImagePositionPatient": None}
    write_series(tmp_path / "screen", flat, **screen)
    (tmp_path / "scan" / "notes.txt").write_text("no image " * 50)
    (tmp_path / "scan" / "voxels.raw").write_bytes(np.full(999, 2, "<i2").tobytes())
    assert contents(tmp_path) == as_contents(array)
    reasons = " ".join(reason for _, reason in find_in(tmp_path).skipped)
    assert len(find_in(tmp_path).skipped) == 8 and reasons.count("localizer") == 5


@pytest.mark.parametrize("keep_meta", [True, False])
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_files_without_ending_or_preamble_are_found(tmp_path, keep_meta, syntax):
    for path in write_series(tmp_path, noise(4, 3, 3), names="I{}", syntax=syntax):
        meta = 12 + dcmread(path).file_meta.FileMetaInformationGroupLength
        path.write_bytes(path.read_bytes()[132 + (0 if keep_meta else meta) :])
    assert np.array_equal(only_scan(tmp_path).read().array, noise(4, 3, 3))


def test_copies_are_read_once_even_if_compressed_or_half_copied(tmp_path):
    paths = write_series(tmp_path / "a", noise(4, 3, 3))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    files.save(dcmread(paths[0]), tmp_path / "c" / "rle", syntax=uid.RLELossless)
    (tmp_path / "a" / "half").write_bytes(paths[1].read_bytes()[:-9])
    assert np.array_equal(only_scan(tmp_path).read().array, noise(4, 3, 3))
    assert len(find_in(tmp_path).skipped) == 5


@pytest.mark.parametrize("uids", ["", "1.2.3"])
def test_scans_that_an_anonymiser_gave_one_header_stay_apart(tmp_path, uids):
    arrays = [noise(4, 3, 3, seed=seed) for seed in range(2)]
    tags = dict.fromkeys(["SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"], uids)
    for n, array in enumerate(arrays):
        write_series(tmp_path / str(n), array, **ONE_SERIES, **tags)
    assert contents(tmp_path) == as_contents(*arrays)
    assert len({scan.name for scan in find_in(tmp_path).scans}) == 2


def test_a_name_survives_a_move_and_holds_no_text_from_the_header(tmp_path):
    write_series(tmp_path / "a", noise(4, 3, 3), SeriesDescription="../../x Secret", **ONE_SERIES)
    write_series(tmp_path / "b", noise(4, 3, 3), names="x{}", PatientID="other", **ONE_SERIES)
    one, other = only_scan(tmp_path / "a"), only_scan(tmp_path / "b")
    assert one.name == other.name and re.fullmatch("mr-s1-[0-9a-f]{8}", one.name)
    assert one.description == "../../x Secret" and one.patient != other.patient
    held = repr(other) + repr(other.read().header)
    assert files.PATIENT_NAME not in held and "other" not in held.replace(str(tmp_path), "")
