"""`Model.predict` for one domain and one frame, as nodes."""

import json
from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np
import onnx
from onnx import helper
from onnx.version_converter import convert_version

from modalshift.inference.description import DomainModel, Stage
from modalshift.inference.model import Model
from modalshift.inference.views import BUSY_BELOW, VIEWS, View
from modalshift.standalone.cleaning import clean
from modalshift.standalone.graph import Graph, Value, declared
from modalshift.standalone.intensity import mended
from modalshift.standalone.refining import only_for, refine
from modalshift.standalone.window import Box, Turn, Window, body_box, nearness, with_neighbours

_IR_VERSION = 8
_USAGE = (
    "image: a 3D scan as float32, its axes in any order, CT in Hounsfield units. affine: float64, "
    "4 x 4, from a voxel index to RAS+ millimetres. mask: label values on the image's grid. "
    "Research software, not a medical device."
)


def standalone_model(model: Model, domain: DomainModel) -> onnx.ModelProto:
    members = [[_read(model, each.graph) for each in stage.members] for stage in domain.stages]
    graph = Graph(max(_opset(each) for stage in members for each in stage))
    image, affine = Value(graph, "image", np.float32), Value(graph, "affine", np.float64)
    networks = [_network(graph, stage) for stage in members]
    scan = mended(image, domain.modality)
    around: Box | None = None
    for number, (stage, network) in enumerate(zip(domain.stages, networks, strict=True), start=1):
        turn = Turn(affine, stage.plan)
        slices = turn.there(scan)
        body = body_box(slices, turn.spacing, domain.modality)
        window = Window(slices, turn.spacing, stage.plan, around or body)
        shown = window.image(domain.modality)
        seen = with_neighbours(shown, model.context(stage))
        if number < len(domain.stages):
            around = window.locate(_tidied(network(seen), shown, stage), body)
    probabilities = _tidied(_mean_of_views(network, seen), shown, stage)
    classes = turn.back(window.restore(probabilities))
    values = model.structures.to_values(np.arange(stage.plan.classes, dtype=np.uint8))
    mask = graph.constant(values, values.dtype)[classes.astype(np.int32)]

    inputs = [declared(image, "ijk"), declared(affine, (4, 4))]
    whole = helper.make_model(
        graph.finish(inputs, mask, declared(Value(graph, "mask", mask.dtype), "ijk")),
        opset_imports=[helper.make_opsetid("", graph.opset)],
        ir_version=_IR_VERSION,
        producer_name=model.description.made_by,
        doc_string=_USAGE,
    )
    structures = json.dumps({each.name: each.value for each in model.structures})
    facts = {"modality": domain.modality, "model": model.description.identity}
    helper.set_model_props(whole, {"structures": structures, **facts})
    return whole


def _tidied(probabilities: Value, image: Value, stage: Stage) -> Value:
    if any(stage.refined):
        refined = refine(probabilities, image, stage.plan.classes, stage.choices.background_weight)
        probabilities = only_for(stage.refined, probabilities, refined)
    return clean(probabilities, stage.pieces)


def _read(model: Model, name: str) -> onnx.ModelProto:
    model.session(name)  # which names a damaged file
    return onnx.load(model.folder / name)


def _opset(network: onnx.ModelProto) -> int:
    return next(each.version for each in network.opset_import if not each.domain)


def _network(graph: Graph, members: list[onnx.ModelProto]) -> Callable[[Value], Value]:
    """The mean of a stage's members."""
    alike = [m if _opset(m) == graph.opset else convert_version(m, graph.opset) for m in members]
    graphs = [each.graph for each in alike]
    return lambda slices: _mean([graph.call(each, slices) for each in graphs])


def _mean(values: list[Value]) -> Value:
    return reduce(add, values) / len(values)


def _mean_of_views(network: Callable[[Value], Value], slices: Value) -> Value:
    plain = network(slices)
    views = [plain, *(_through(view, network, slices, plain) for view in VIEWS)]
    busy = plain.take(0, 1).min(1, 2) < BUSY_BELOW
    return busy.expand(1, 2, 3).where(_mean(views), plain)


def _through(view: View, network: Callable[[Value], Value], slices: Value, plain: Value) -> Value:
    def there_and_back(axis: int, shift: int) -> list[Value]:
        side = slices.shape[axis].astype(np.float64)
        centred = side.arange() - (side - 1) / 2
        pairs = ((centred - shift) / view.zoom, centred * view.zoom + shift)
        return [nearness(each.expand(1), centred).astype(np.float32) for each in pairs]

    (down, up), (along, back) = map(there_and_back, (2, 3), view.shift, strict=True)
    found = up @ network(down @ slices**view.gamma @ along.transpose(1, 0)) @ back.transpose(1, 0)
    return found + plain * (1 - up.sum(1, keep=True) * back.sum(1))
