"""Whole volumes from one domain to another, on their own grid."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import ndimage

from modalshift.core.errors import DataError, UsageError, suggestion
from modalshift.core.volume import Volume
from modalshift.inference.model import Model
from modalshift.preparation.intensity import check_intensities
from modalshift.preparation.outline import BLACK, inside_body
from modalshift.preparation.window import Floats, Window, orientation_for

FULL_SCALE = 1000  # what the brightest tissue becomes in a modality without units
_AIR_HU = -1000
_SLICES_AT_ONCE = 8
_FEATHER = 6  # pixels over which the training window fades into the whole view
_FAINT = 0.02**2  # a local variance below which detail is taken to be noise
_TOLERANCE = 0.02  # how closely a style should match a structure's mean intensity
_FEW_PIXELS = 20  # a structure of this size counts half
_STEEPEST = 2  # the most that detail is amplified

Network = Callable[[Floats, Floats], Floats]  # from slices and their masks


class Translator:
    """A saved model's translator.

    Example:
        translator = Translator(modalshift.load("run"))
        synthetic = translator.translate(volume, "ct", "t2", translator.usual_style())
    """

    def __init__(self, model: Model) -> None:
        description = model.description
        if description.translator is None:
            advice = "" if description.finished else "finish it with train --resume, or "
            raise UsageError(
                f"this {description.method} model cannot translate; {advice}train one with "
                "--method disentangler (cyclegan and synseg translate too)"
            )
        self._model, self._saved = model, description.translator
        self.has_styles = self._saved.style_size > 0

    def domain(self, name: str) -> str:
        """The model's spelling of a domain's name."""
        known = self._saved.domains
        matches = [each for each in known if each.casefold() == name.casefold()]
        if not matches:
            raise UsageError(f"the model has no domain '{name}'. {suggestion(name, known)}")
        return name if name in known else matches[0]

    def usual_style(self) -> Floats:
        """The middle of the prior."""
        return np.zeros(self._saved.style_size, np.float32)

    def random_style(self, number: int) -> Floats:
        """One number always gives the same style. The prior's tails look unreal, and are cut."""
        drawn = np.random.default_rng(number).standard_normal(self._saved.style_size, np.float32)
        return drawn.clip(-1, 1)

    def style_of(self, volume: Volume, domain: str) -> Floats:
        """The style in which a scan, or its first frame, is best drawn again.

        The style encoder's reading is only the start, since a short run leaves it nearly blind.
        One Gauss-Newton step then matches the mean intensity of each structure and of the rest.
        """
        self._check(volume, domain, "--to")
        window = self.window(volume.frames()[0], domain)
        slices = np.divide(window.image(), 255, dtype=np.float32)
        start = self.encoded_style(slices)
        shares = self._model.probabilities(window, self._model.domain_for(domain).stages[-1])
        some = np.unique(np.linspace(0, len(slices) - 1, 2 * _SLICES_AT_ONCE, dtype=int))
        slices, shares = slices[some], shares[some]
        areas = shares.sum(axis=(0, 2, 3)) + _FEW_PIXELS

        def misfit(style: Floats) -> Floats:
            drawn = self.slices(slices, shares[:, 1:], domain, domain, style)
            return np.einsum("zcyx,zyx->c", shares, drawn - slices) / areas / _TOLERANCE

        first, steps = misfit(start), np.eye(len(start), dtype=np.float32)
        slopes = np.stack([misfit(start + step) - first for step in steps], axis=1)
        # The identity's rows are the prior, which decides what the means leave open.
        change = np.linalg.lstsq(np.vstack([slopes, steps]), -np.r_[first, start])[0]
        return (start + change).astype(np.float32)

    def encoded_style(self, slices: Floats) -> Floats:
        """The mean of what the style encoder reads from (slices, rows, columns)."""
        if self._saved.style_graph is None:
            raise UsageError("this model has no styles; --method disentangler trains one that has")
        session = self._model.session(self._saved.style_graph)
        parts = np.array_split(slices[:, None], 1 + len(slices) // _SLICES_AT_ONCE)
        styles = np.concatenate([session.run(None, {"slices": part})[0] for part in parts])
        return styles.mean(axis=(0, 2, 3))

    def translate(self, volume: Volume, source: str, target: str, style: Floats) -> Volume:
        """Every slice and frame in one style, in whole numbers: HU, or 0 to `FULL_SCALE`."""
        self._check(volume, source, "--from")
        result = np.empty(volume.array.shape, np.int16, order="F")
        synthetic = volume.with_array(result)
        network = partial(self.slices, source=source, target=target, style=style)
        for frame, made in zip(volume.frames(), synthetic.frames(), strict=True):
            self._fill(made, frame, source, target, network)
        return Volume(result, volume.affine, oriented=volume.oriented, header=volume.header)

    def slices(
        self, slices: Floats, masks: Floats, source: str, target: str, style: Floats
    ) -> Floats:
        """(slices, rows, columns) on the network's own grid and scale, in and out.

        `masks` is (slices, structures, rows, columns): each structure's share of each pixel.
        """
        domains, session = self._saved.domains, self._model.session(self._saved.graph)
        codes = np.eye(len(domains), dtype=np.float32)
        told = {
            "source": codes[domains.index(self.domain(source))],
            "target": codes[domains.index(self.domain(target))],
            "style": style,
        }
        inputs = {name: np.tile(each, (len(slices), 1)) for name, each in told.items()}
        inputs |= {"slices": slices[:, None], "masks": masks}
        # A graph leaves out the inputs that its network ignores.
        wanted = {each.name: inputs[each.name] for each in session.get_inputs()}
        return session.run(None, wanted)[0][:, 0]

    def _check(self, volume: Volume, domain: str, option: str) -> None:
        modality = self._model.domain_for(domain).modality
        if volume.modality and (volume.modality == "CT") != (modality == "CT"):
            raise DataError(
                f"the scan is {volume.modality}, but {option} {domain} is {modality}; "
                "choose another domain or another scan"
            )
        check_intensities(volume.array, modality)

    def window(self, volume: Volume, domain: str) -> Window:
        """The part of a scan that is like the slices that were trained on."""
        chosen = self._model.domain_for(domain)
        around = self._model.locate(volume, chosen.modality, chosen.stages[:-1])
        return Window(volume, chosen.stages[-1].plan, chosen.modality, around=around, grow=True)

    def _fill(
        self, made: Volume, volume: Volume, source: str, target: str, network: Network
    ) -> None:
        origin, goal = self._model.domain_for(source), self._model.domain_for(target)
        plan = origin.stages[-1].plan
        orientation = orientation_for(volume.geometry, plan)
        slices, result = orientation.apply(volume.array), orientation.apply(made.array)
        classes = orientation.apply(self._model.segment(volume, origin.modality, origin)[0])
        structures = np.arange(1, plan.classes)[:, None, None]
        field = slices.shape[1:] * orientation.spacing(volume.geometry)[1:]
        patch = plan.stride * np.ceil(field / plan.spacing / plan.stride).astype(int)
        wide = plan.model_copy(update={"patch": tuple(np.maximum(patch, plan.patch).tolist())})
        # The network normalises by all that it sees, so it is best on a window like training's.
        whole, central = Window(volume, wide, origin.modality), self.window(volume, source)
        low, high = central.intensity_range()
        covered = central.enlarge(central.shrink(np.ones((1, *slices.shape[1:]), np.float32))) > 0
        pixels = _FEATHER * plan.spacing * np.array(slices.shape[1:]) / field
        blurred = ndimage.uniform_filter(covered.astype(np.float32), (1, *(2 * pixels + 1)))
        trust = np.clip(2 * blurred - 1, 0, 1)

        for first in range(0, len(slices), _SLICES_AT_ONCE):
            some = slice(first, first + _SLICES_AT_ONCE)
            fine = (slices[some].astype(np.float32) - low) / max(high - low, 1e-30)
            fine = fine.clip(0, 1)
            masks = (classes[some, None] == structures).astype(np.float32)
            values = trust * _with_detail(central, fine, masks, network)
            if not covered.all():
                values += (1 - trust) * _with_detail(whole, fine, masks, network)
            # The network's pixels are coarse, and would smear the skin into the air.
            # Smoothing keeps noisy fat, at the floor of a CT's window, inside the body.
            air = (fine < BLACK) & ~inside_body(ndimage.uniform_filter(fine, (1, 5, 5)))
            values = np.where(air, 0, values.clip(0, 1))
            if goal.modality == "CT":
                air |= whole.enlarge(inside_body(whole.shrink(fine)).astype(np.float32)) == 0
                values = np.where(air, _AIR_HU, np.interp(values, (0, 1), plan.ct_window))
            else:
                values *= FULL_SCALE
            result[some] = np.rint(values)


def _with_detail(window: Window, fine: Floats, masks: Floats, network: Network) -> Floats:
    """The translation of `fine`, on its own pixels.

    What is too fine for the network is carried over by the local slope of output against input,
    as in a guided filter (He et al., 2010). So an edge stays sharp, even one whose sides swap.
    """
    seen = window.shrink(fine)
    made = network(seen, window.shrink(masks))
    local = partial(ndimage.uniform_filter, size=(1, 3, 3))
    mean = local(seen)
    slope = (local(seen * made) - mean * local(made)) / (local(seen * seen) - mean**2 + _FAINT)
    detail = fine - window.enlarge(seen)
    return window.enlarge(made) + window.enlarge(slope.clip(-_STEEPEST, _STEEPEST)) * detail
