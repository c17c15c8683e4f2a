"""Short keys that recognise a scan or a correction again, and tell nothing about it."""

import hashlib

import numpy as np

from modalshift.core.labels import Labels
from modalshift.core.volume import Volume


def scan_key(volume: Volume) -> str:
    """The same for one 3D scan under any file name, format, number type and order of axes."""
    values = np.sort(volume.array.astype(np.float32), axis=None) + np.float32(0)  # no -0.0
    return hashlib.sha256(values.data).hexdigest()[:16]


def correction_key(domain: str, case: str, labels: Labels) -> str:
    whole = hashlib.sha256(f"{domain}/{case}".encode())
    whole.update(labels.classes.tobytes(order="F"))
    return whole.hexdigest()[:16]
