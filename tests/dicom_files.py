"""Writes DICOM series for tests, with pydicom alone and none of the code under test."""

import io
import struct

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.valuerep import format_number_as_ds

PATIENT_NAME = "Secret^Person"
PATIENT_ID = "MRN-7654321"

_CLASSES = {
    "CT": uid.CTImageStorage,
    "MR": uid.MRImageStorage,
    "PT": uid.PositronEmissionTomographyImageStorage,
}
_ENHANCED_CLASSES = {"CT": uid.EnhancedCTImageStorage, "MR": uid.EnhancedMRImageStorage}


def axial_affine(spacing=(1.0, 1.5, 3.0), origin=(-20.0, -30.0, 40.0)):
    """The RAS+ affine of an ordinary axial series, whose `origin` is given in LPS."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = origin
    return np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine


def uid_for(*words):
    """A UID that is the same for the same words."""
    return uid.generate_uid(entropy_srcs=[repr(words)])


def dataset(**tags):
    made = Dataset()
    made.update(tags)
    return made


def decimals(values):
    return [format_number_as_ds(round(float(value), 8) + 0.0) for value in values]


def series_datasets(array, affine, *, modality="CT", series="series", study="study", **tags):
    """One dataset per slice, and per frame within it.

    Args:
        array: (i, j, k) or (i, j, k, frame); i runs along a row. Stored as int16, or as uint16
            where that is its type.
        affine: From a voxel index to RAS+ millimetres. Its first two axes must be at right angles.
        series, study: Any words; the same words give the same UIDs.
        tags: DICOM keywords that replace the defaults. None removes one, and a function is
            called with (k, frame).
    """
    array = np.asarray(array)
    array = array if array.dtype == np.uint16 else np.rint(array).astype(np.int16)
    frames = array if array.ndim == 4 else array[..., None]
    lps = np.diag([-1.0, -1.0, 1.0, 1.0]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    datasets = []
    for n, (k, t) in enumerate(np.ndindex(frames.shape[2:])):
        values = {
            "SpecificCharacterSet": "ISO_IR 192",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL" if modality == "CT" else "M"],
            "SOPClassUID": _CLASSES[modality],
            "SOPInstanceUID": uid_for(study, series, k, t, tags.get("EchoNumbers")),
            "StudyDate": "20200102",
            "StudyTime": "030405",
            "Modality": modality,
            "SeriesDescription": "Test series",
            "PatientName": PATIENT_NAME,
            "PatientID": f"{PATIENT_ID}-{study}"[:64],
            "SliceThickness": decimals(spacing[2:])[0],
            "TriggerTime": 40 * t if array.ndim == 4 else None,
            "StudyInstanceUID": uid_for(study),
            "SeriesInstanceUID": uid_for(study, series),
            "FrameOfReferenceUID": uid_for(study, "frame of reference"),
            "StudyID": "1",
            "SeriesNumber": 1,
            "InstanceNumber": n + 1,
            "ImagePositionPatient": decimals(lps[:3, 3] + k * lps[:3, 2]),
            "ImageOrientationPatient": decimals((lps[:3, :2] / spacing[:2]).T.ravel()),
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "Rows": array.shape[1],
            "Columns": array.shape[0],
            "PixelSpacing": decimals(spacing[1::-1]),
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": int(array.dtype == np.int16),
            "RescaleIntercept": 0 if modality != "MR" else None,
            "RescaleSlope": 1 if modality != "MR" else None,
            "PixelData": frames[:, :, k, t].T.tobytes(),
        } | {key: value(k, t) if callable(value) else value for key, value in tags.items()}
        datasets.append(
            dataset(**{key: value for key, value in values.items() if value is not None})
        )
    return datasets


def save(data, path, *, syntax=uid.ExplicitVRLittleEndian):
    """Write one dataset, compressed where `syntax` is RLE or JPEG-LS."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data.file_meta = FileMetaDataset()
    data.file_meta.MediaStorageSOPClassUID = data.get("SOPClassUID") or uid.CTImageStorage
    data.file_meta.MediaStorageSOPInstanceUID = data.get("SOPInstanceUID") or uid_for("blank")
    compress = syntax.is_compressed and not data["PixelData"].is_undefined_length
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if compress else syntax
    if compress:
        data.compress(syntax, generate_instance_uid=False)
    data.preamble = bytes(128)
    data.file_meta.FileMetaInformationGroupLength = 0
    data.save_as(path)
    return path


def write_series(
    folder, array, affine=None, *, names="{:04d}.dcm", syntax=uid.ExplicitVRLittleEndian, **options
):
    """Write a classic series, and return its paths by slice, then by frame.

    Takes the options of `series_datasets`. Unless they are given, `series` and `study` are the
    folder's path, so that each folder is another patient's.
    """
    affine = axial_affine() if affine is None else affine
    options = {"series": str(folder), "study": uid_for(str(folder))[-12:]} | options
    datasets = series_datasets(array, affine, **options)
    return [save(data, folder / names.format(n), syntax=syntax) for n, data in enumerate(datasets)]


def enhanced_dataset(datasets):
    """The slices of `series_datasets` as the frames of one enhanced dataset, in the order given."""
    moved = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness")
    moved += ("RescaleSlope", "RescaleIntercept", "TriggerTime", "EchoTime", "PixelData")
    first = datasets[0]
    whole = dataset(**{each.keyword: each.value for each in first if each.keyword not in moved})
    whole.SOPClassUID = _ENHANCED_CLASSES[first.Modality]
    whole.NumberOfFrames = len(datasets)
    whole.PixelData = b"".join(data.PixelData for data in datasets)
    measures = dataset(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)
    orientation = dataset(ImageOrientationPatient=first.ImageOrientationPatient)
    whole.SharedFunctionalGroupsSequence = [
        dataset(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
    ]
    whole.PerFrameFunctionalGroupsSequence = [_functional_groups(data) for data in datasets]
    return whole


def _functional_groups(data):
    groups = dataset(
        PlanePositionSequence=[dataset(ImagePositionPatient=data.ImagePositionPatient)]
    )
    if "RescaleSlope" in data:
        rescale = dataset(RescaleSlope=data.RescaleSlope, RescaleIntercept=data.RescaleIntercept)
        groups.PixelValueTransformationSequence = [rescale]
    if "TriggerTime" in data:
        delay = dataset(NominalCardiacTriggerDelayTime=float(data.TriggerTime))
        groups.CardiacSynchronizationSequence = [delay]
    if "EchoTime" in data:
        groups.MREchoSequence = [dataset(EffectiveEchoTime=float(data.EchoTime))]
    return groups


def write_enhanced(path, array, affine=None, *, syntax=uid.ExplicitVRLittleEndian, **options):
    """Write one enhanced multi-frame file. Takes the options of `series_datasets`."""
    affine = axial_affine() if affine is None else affine
    return save(enhanced_dataset(series_datasets(array, affine, **options)), path, syntax=syntax)


def lossless_jpeg(values, precision=16):
    """(rows, columns) as ITU-T T.81 process 14 with predictor 1, and five bits to every code."""
    values = values.astype(np.int64) % (1 << precision)
    predicted = np.roll(values, 1, axis=1)
    predicted[:, 0] = [1 << (precision - 1), *values[:-1, 0]]
    bits = ""
    for difference in ((values - predicted + 32767) % 65536 - 32767).ravel().tolist():
        size = abs(difference).bit_length()
        extra = f"{(difference - (difference < 0)) % (1 << size):0{size}b}" if 0 < size < 16 else ""
        bits += f"{size:05b}{extra}"
    bits += "1" * (-len(bits) % 8)
    coded = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = struct.pack(">HHBHH4B", 0xFFC3, 11, precision, *values.shape, 1, 1, 0x11, 0)
    table = b"\xff\xc4\0\x24\0" + bytes([0] * 4 + [17] + [0] * 11) + bytes(range(17))
    return b"\xff\xd8" + frame + table + b"\xff\xda\0\x08\1\1\0\1\0\0" + coded + b"\xff\xd9"


def jpeg_2000(values):
    """(rows, columns) of uint16, without loss."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(values)).save(file, "JPEG2000", no_jp2=True)
    return file.getvalue()


def set_frames(data, frames):
    """Replace a dataset's pixels by frames that are already compressed."""
    data.PixelData = encapsulate(frames)
    data["PixelData"].VR = "OB"
    data["PixelData"].is_undefined_length = True
    return data
