"""A series' values and its place in the patient."""

import io

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import dcmread, uid
from pydicom.data import get_testdata_file

from modalshift.core.errors import DataError
from tests import dicom_files as files
from tests.dicom_files import axial_affine, write_enhanced, write_series
from tests.io.dicom.helpers import noise, oblique_affine, only_scan, tilted_affine, values_at


@given(angles=st.tuples(*[st.integers(-180, 180)] * 3), backwards=st.booleans())
def test_any_orientation_comes_back_in_patient_space(tmp_path_factory, angles, backwards):
    folder, array, affine = (
        tmp_path_factory.mktemp("series"),
        noise(5, 4, 3),
        oblique_affine(angles),
    )
    affine[:3, 2] *= -1 if backwards else 1
    write_series(folder, array, affine)
    volume = only_scan(folder).read()
    assert volume.array.shape == array.shape
    assert np.array_equal(volume.array, values_at(volume, array, affine))


def test_rows_and_columns_of_unlike_spacing_agree_with_itk(tmp_path):
    paths = write_series(tmp_path, noise(7, 4, 3), oblique_affine())
    volume, image = only_scan(tmp_path).read(), sitk.ReadImage(paths)
    corner = image.TransformIndexToPhysicalPoint((6, 3, 2))
    assert np.allclose((volume.affine @ (6, 3, 2, 1))[:3] * (-1, -1, 1), corner, atol=1e-4)
    assert np.array_equal(volume.array, sitk.GetArrayFromImage(image).T)


def test_positions_decide_order_and_step_whatever_names_numbers_and_thickness_say(tmp_path):
    array = noise(4, 3, 12)
    write_series(tmp_path, array, names="{}", InstanceNumber=lambda k, t: -k, SliceThickness=9)
    volume = only_scan(tmp_path).read()
    assert np.array_equal(volume.array, array) and np.allclose(volume.affine, axial_affine())


def test_a_tilted_gantry_shears_the_affine(tmp_path):
    write_series(tmp_path, noise(4, 3, 5), tilted_affine())
    assert np.allclose(only_scan(tmp_path).read().affine, tilted_affine(), atol=1e-6)


def test_rounded_positions_are_not_uneven(tmp_path):
    position = {"ImagePositionPatient": lambda k, t: [0, 0, round(0.03 + k * 0.625, 1)]}
    write_series(tmp_path, noise(4, 3, 30), **position)
    assert only_scan(tmp_path).read().geometry.spacing[2] == pytest.approx(0.625, abs=0.005)


def test_a_missing_slice_is_named_and_refused(tmp_path):
    write_series(tmp_path, noise(4, 3, 6))[3].unlink()
    scan = only_scan(tmp_path)
    assert "gap of 6 mm between 0002.dcm and 0004.dcm" in scan.problem
    with pytest.raises(DataError, match="uneven_slices"):
        scan.read()


def test_uneven_slices_are_resampled_from_their_true_positions(tmp_path):
    heights = np.array([0, 4, 5, 12, 14])
    ramp = np.broadcast_to(10 * heights, (4, 3, 5))
    write_series(tmp_path, ramp, ImagePositionPatient=lambda k, t: [0, 0, int(heights[k])])
    volume = only_scan(tmp_path).read(uneven_slices="resample")
    at = volume.affine[2, 3] + volume.affine[2, 2] * np.arange(volume.array.shape[2])
    assert at[[0, -1]] == pytest.approx([0, 14])
    assert np.allclose(volume.array, 10 * at, atol=0.1)


def test_a_slice_that_lies_to_one_side_is_refused_or_moved_into_line(tmp_path):
    aside = np.array([0, 2, 0])
    x = np.arange(9)[:, None, None] + aside + np.zeros((9, 4, 3))
    write_series(tmp_path, x, ImagePositionPatient=lambda k, t: [int(aside[k]), 0, 3 * k])
    scan = only_scan(tmp_path)
    assert "0001.dcm lies 2 mm to one side" in scan.problem
    assert np.allclose(scan.read(uneven_slices="resample").array[2:, 0].T, np.arange(2, 9))


def test_each_slice_is_rescaled_by_its_own_slope(tmp_path):
    array = noise(4, 3, 3)
    write_series(tmp_path, array, RescaleSlope=lambda k, t: [1, 0.5, 40][k], RescaleIntercept=-3)
    values = only_scan(tmp_path).read().array
    assert values.dtype == np.float32 and np.array_equal(values, array * [1, 0.5, 40] - 3)


@pytest.mark.parametrize(("top", "dtype"), [(33791, np.int16), (33792, np.float32)])
def test_whole_numbers_are_int16_only_where_they_fit(tmp_path, top, dtype):
    write_series(tmp_path, np.array([[[0, top]]], np.uint16), RescaleIntercept=-1024)
    values = only_scan(tmp_path).read().array
    assert values.dtype == dtype and values.ravel().tolist() == [-1024, top - 1024]


@pytest.mark.parametrize(("signed", "expected"), [(0, [5, 4095]), (1, [5, -1])])
def test_spare_high_bits_are_ignored(tmp_path, signed, expected):
    stored = np.array([[[0x8005, 0x0FFF]]], np.uint16)
    write_series(tmp_path, stored, BitsStored=12, HighBit=11, PixelRepresentation=signed)
    assert only_scan(tmp_path).read().array.ravel().tolist() == expected


@pytest.mark.parametrize(("padding", "expected"), [(30000, -1024), (-1500, -1500), (0, 0)])
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_padding_that_would_pass_for_metal_becomes_air(tmp_path, padding, expected, syntax):
    write_series(tmp_path, np.array([[[padding, 40]]]), PixelPaddingValue=padding, syntax=syntax)
    assert only_scan(tmp_path).read().array.ravel().tolist() == [expected, 40]


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
    ],
)
@pytest.mark.parametrize("write", [write_series, write_enhanced])
def test_transfer_syntaxes(tmp_path, write, syntax):
    array = noise(16, 12, 3) // 64
    write(tmp_path / "a", array, syntax=syntax)
    assert np.array_equal(only_scan(tmp_path).read().array, array)


@pytest.mark.parametrize(
    ("syntax", "encode", "dtype"),
    [
        (uid.JPEGLosslessSV1, files.lossless_jpeg, np.int16),
        (uid.JPEGLosslessSV1, lambda values: files.lossless_jpeg(values, 12), np.uint16),
        (uid.JPEG2000Lossless, files.jpeg_2000, np.uint16),
    ],
)
def test_jpeg_frames(tmp_path, syntax, encode, dtype):
    array = (noise(9, 6, 2) + (1000 if dtype == np.uint16 else 0)).astype(dtype)
    for k, data in enumerate(files.series_datasets(array, axial_affine())):
        files.save(
            files.set_frames(data, [encode(array[..., k].T)]), tmp_path / str(k), syntax=syntax
        )
    assert np.array_equal(only_scan(tmp_path).read().array, array)


def test_lossy_jpeg_of_12_bits_agrees_with_itk(tmp_path):
    original = get_testdata_file("JPGExtended.dcm", download=False)
    data = dcmread(original)
    data.ImagePositionPatient, data.ImageOrientationPatient = [0, 0, 0], [1, 0, 0, 0, 1, 0]
    data.save_as(tmp_path / "a")
    expected = sitk.GetArrayFromImage(sitk.ReadImage(original)).T
    assert np.array_equal(only_scan(tmp_path).read().array, expected)


def test_lossy_jpeg_of_8_bits(tmp_path):
    ramp, frame = np.add.outer(8 * np.arange(16), 4 * np.arange(24)).astype(np.uint8), io.BytesIO()
    Image.fromarray(ramp).save(frame, "JPEG", quality=95)
    depth = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    (data,) = files.series_datasets(ramp.T[..., None], axial_affine(), **depth)
    files.save(
        files.set_frames(data, [frame.getvalue()]), tmp_path / "a", syntax=uid.JPEGBaseline8Bit
    )
    assert np.abs(only_scan(tmp_path).read().array[..., 0] - ramp.T).max() <= 2


def test_a_header_of_a_megabyte(tmp_path):
    write_series(tmp_path, noise(4, 3, 2), ICCProfile=bytes(1 << 20))
    assert np.array_equal(only_scan(tmp_path).read().array, noise(4, 3, 2))


def test_big_endian(tmp_path):
    array = noise(4, 3, 2)
    write_series(tmp_path, array.byteswap(), syntax=uid.ExplicitVRBigEndian)
    assert np.array_equal(only_scan(tmp_path).read().array, array)


def test_enhanced_frames_are_sorted_by_their_own_positions_and_times(tmp_path):
    array = noise(5, 4, 3, 2)
    slices = files.series_datasets(array, oblique_affine(), RescaleSlope=lambda k, t: k + 1)
    files.save(files.enhanced_dataset([slices[n] for n in (3, 0, 5, 1, 4, 2)]), tmp_path / "a")
    volume = only_scan(tmp_path).read()
    assert np.array_equal(volume.array, array * np.array([1, 2, 3])[:, None])
    assert np.allclose(volume.affine, oblique_affine(), atol=1e-6)


def test_frames_without_positions_get_no_invented_ones(tmp_path):
    data = files.enhanced_dataset(files.series_datasets(noise(4, 3, 3), axial_affine()))
    del data.PerFrameFunctionalGroupsSequence
    files.save(data, tmp_path / "a")
    with pytest.raises(DataError, match="no valid slice position for each of its 3 frames"):
        only_scan(tmp_path).read()


def test_a_single_slice_takes_its_declared_thickness(tmp_path):
    write_series(tmp_path, noise(4, 3, 1))
    assert np.allclose(only_scan(tmp_path).read().affine, axial_affine())
