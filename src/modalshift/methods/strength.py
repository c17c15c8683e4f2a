"""How far to randomise appearance: as far as the shift needs, and no further.

A network that has seen only the source's contrast loses accuracy on a target that looks different.
One that has seen every contrast loses accuracy on structures that are known by theirs, such as grey
matter or oedema. So a run begins as the first, goes on as the second, and weighs the two losses.
"""

import logging
from typing import Any

from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from modalshift.methods.base import Settings, Step
from modalshift.methods.teacher import Probe, mean_dice, teacher_for
from modalshift.methods.texture import texture_gap
from modalshift.preparation.store import Store
from modalshift.sampling.appearance import randomise
from modalshift.sampling.precision import in_float32

log = logging.getLogger(__name__)

_GENTLE_SHARE, _MOST_GENTLE_STEPS = 0.1, 400
_BOTH_PHASES = 2.5  # times the gentle one's steps
_FEWEST_STEPS, _FEWEST_ACROSS_MODALITIES = 20, 150  # gentle ones, for the evidence to count
_LEARNT = 0.3  # the Dice on the source below which a network's masks are no evidence
_CHANCE = 0.02  # two samples of one domain differ by about this much
_ALIKE_BELOW = 0.1  # with many small structures, chance alone can come near this
_SAME_TEXTURE, _OTHER_TEXTURE = 1, 4  # gaps; another scanner's T1 lies between them
_WITHOUT_TARGET = 0.1  # the loss to a shift that is assumed where no target shows it


def strength_for(lost_to_shift: float, lost_to_randomising: float, setback: float = 0) -> float:
    """From 0, where the shift costs 0.4 times what randomising does, to 1 at 1.1 times.

    Args:
        setback: How far randomising lowered the Dice on plain source slices, despite more steps.
            That marks a structure known by its contrast. Its loss to randomising lasts, while
            pseudo-labels mend much of a shift, so that loss counts up to three times.
    """
    weight = 1 + min(max(setback - _CHANCE, 0) / _CHANCE, 2)
    ratio = (lost_to_shift - _CHANCE) / max(weight * lost_to_randomising, _CHANCE)
    return round(min(max((ratio - 0.4) / 0.7, 0), 1), 2)


def checked_by_texture(strength: float, gap: float) -> tuple[float, bool]:
    """The strength and whether there is a shift, where the networks showed only a slight one."""
    if gap < _SAME_TEXTURE:
        return 0.0, False
    return strength, strength > 0.5 or gap > _OTHER_TEXTURE


class StrengthSearch(nn.Module):
    """Finds the strength from a run's first steps, unless the settings give it.

    Attributes:
        found: From 0 to 1; None until it is known.
        shifted: False once the evidence shows that the targets look just like the sources.
    """

    def __init__(self, settings: Settings, store: Store, probe: Probe) -> None:
        super().__init__()
        self._settings, self._store, self._probe = settings, store, probe
        self.found = settings.strength if settings.randomise else 0.0
        self.shifted = True
        self._gentle_steps = 0
        self._gentle: dict[str, Tensor] = {}

    def at(self, step: Step) -> float:
        """The strength for this step."""
        if self.found is not None:
            return self.found
        if not self._gentle_steps:
            if step.progress < _GENTLE_SHARE and step.number < _MOST_GENTLE_STEPS:
                return 0
            across = self._store.crosses_modalities
            if step.number < (_FEWEST_ACROSS_MODALITIES if across else _FEWEST_STEPS):
                self.found = 1.0
                return 1
            self._gentle, self._gentle_steps = self._masks(step), step.number
        if step.number < _BOTH_PHASES * self._gentle_steps:
            return 1
        self.found, self._gentle = self._weigh(step), {}
        return self.found

    def _masks(self, step: Step) -> dict[str, Tensor]:
        return {domain: self._probe.masks(domain, step) for domain in self._probe.domains}

    @in_float32()
    def _weigh(self, step: Step) -> float:
        probe, gentle, strong = self._probe, self._gentle, self._masks(step)
        source, *targets = probe.domains
        truth = probe.truth(step)
        before, after = (mean_dice(each[source], truth) for each in (gentle, strong))
        plain = max(before, after)
        agreement = {name: mean_dice(gentle[name], strong[name]) for name in probe.domains}
        if min(plain, agreement[source]) < _LEARNT:
            return 1.0

        batch = randomise(probe.slices(source, step), probe.draw(step), self._settings.appearance)
        teacher = teacher_for(source, self._store, step)
        update_bn([batch.images], teacher)
        to_randomising = 1 - mean_dice(probe.masks_of(teacher, batch), truth) / plain
        # The randomised network does about as well on any contrast, so it stands in for the truth.
        to_shift = max(
            (1 - agreement[name] / agreement[source] for name in targets), default=_WITHOUT_TARGET
        )
        strength = strength_for(to_shift, to_randomising, before - after)
        if to_shift <= _ALIKE_BELOW:
            strength, self.shifted = checked_by_texture(strength, texture_gap(self._store))
        if not step.rank:
            log.info(
                "Randomising appearance at strength %.2g: in full it costs %.0f%% of the Dice, and "
                "without it the shift costs %.0f%%.%s",
                *(strength, 100 * max(to_randomising, 0), 100 * max(to_shift, 0)),
                "" if self.shifted else " That is too little for pseudo-labels to help.",
            )
        return strength

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "found": self.found,
            "shifted": self.shifted,
            "steps": self._gentle_steps,
            "gentle": self._gentle,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.found, self._gentle_steps = state["found"], state["steps"]
        self.shifted, self._gentle = state["shifted"], state["gentle"]
