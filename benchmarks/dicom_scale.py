"""Time `modalshift scan` on a large DICOM export, and measure the memory of `modalshift convert`.

    python -m benchmarks.dicom_scale [--files 10000 100000] [--slices 700]

Run it from the repository's root, on Linux or macOS. It writes the files to a temporary folder.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from tests.dicom_files import axial_affine, save, series_datasets

SLICES_PER_SERIES = 200


def template(side: int, folder: Path) -> bytes:
    """One slice with some 130 header elements, as scanners write, and marks to be replaced."""
    i, j = np.indices((side, side))
    pixels = (i * 7 + j * 13) % 2000 + np.random.default_rng(0).integers(0, 20, i.shape)
    (data,) = series_datasets(
        pixels[..., None],
        axial_affine(),
        SOPInstanceUID="1.2.3.1777777.1888888",
        SeriesInstanceUID="1.2.3.1777777",
        ImagePositionPatient=["0", "0", "888888"],
        InstanceNumber="888888",
    )
    private = data.private_block(0x0019, "BENCHMARK", create=True)
    for n in range(100):
        private.add_new(n, "LO", "a vendor's setting")
    path = save(data, folder / "template")
    content = path.read_bytes()
    path.unlink()
    return content


def write_export(folder: Path, files: int, per_series: int, side: int) -> None:
    content = template(side, folder)
    for n in range(files):
        series, k = divmod(n, per_series)
        path = folder / f"S{series}" / f"I{k}"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(
            content.replace(b"777777", b"%06d" % series).replace(b"888888", b"%06d" % k)
        )


def measure(what: str, *arguments: object) -> None:
    cost = harness.command(*arguments)
    print(
        f"{what}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, "
        f"peak memory {cost.peak_mb / 1000:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, nargs="*", default=[10_000], help="sizes to scan")
    parser.add_argument("--slices", type=int, default=700, help="of the CT to convert; 0 for none")
    options = parser.parse_args()
    for files in options.files:
        with tempfile.TemporaryDirectory() as folder:
            write_export(Path(folder), files, SLICES_PER_SERIES, side=16)
            measure(f"scan, {files:,} files", "scan", folder)
    if options.slices:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
            write_export(Path(folder), options.slices, options.slices, side=512)
            measure(f"convert, 512 x 512 x {options.slices}", "convert", folder, "-o", out)


if __name__ == "__main__":
    main()
