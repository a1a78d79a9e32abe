"""Running a graph with OpenVINO."""

from collections import deque
from io import BytesIO
from itertools import cycle
from typing import Any, Self

import numpy as np

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.scaling import resized, standardise, to_unit
from neural_harmonics.errors import HarmonicsError, quoted
from neural_harmonics.features.runtime import Precision
from neural_harmonics.files import digest_of
from neural_harmonics.models import shelf
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.graphs.library import core, has_int8, processor, settings
from neural_harmonics.models.graphs.quantising import widen_weights

# This many parts are under way or waiting, for each core.
_WAITING = 3
# One command makes several runtimes of the same few graphs in turn, so the last are kept.
_MOST_KEPT = 2
_latest: dict[str, Any] = {}


class GraphEngine:
    def __init__(self, graph: Graph, precision: Precision, how: Preprocessing) -> None:
        try:
            self._how, self._model = how, _compiled(graph, precision)
        except RuntimeError as error:  # A graph may come from another release of the library.
            raise NoGraphError.of(error) from error
        self._shape = tuple(self._model.input().shape)
        streams = self._model.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._requests = [self._model.create_infer_request() for _ in range(_WAITING * streams)]

    def __call__(self, batch: Pixels, are_views: bool) -> Floats:
        """Each part is prepared while the cores work on the parts before it.

        The library's own queue would leave a core idle until a callback had Python's lock.
        """
        size, running = self._shape[0], deque[Any]()
        summaries = []
        for part, request in zip(slices(len(batch), size), cycle(self._requests)):
            images = batch[part] if are_views else to_unit(batch[part], self._how)
            images = standardise(resized(images, self._how.size), self._how)
            if len(running) == len(self._requests):
                summaries.append(_output(running.popleft()))
            request.get_input_tensor().data[: len(images)] = images
            request.get_input_tensor().data[len(images) :] = 0
            request.start_async()
            running.append(request)
        return np.concatenate([*summaries, *map(_output, running)])[: len(batch)]


class NoGraphError(HarmonicsError):
    @classmethod
    def of(cls, error: Exception) -> Self:
        return cls(f"OpenVINO cannot run this network. {quoted(error)}")


def _output(request: Any) -> Floats:
    request.wait()
    return request.get_output_tensor().data.copy()


def _compiled(graph: Graph, precision: Precision) -> Any:
    config, is_widened = settings(precision), graph.is_int8 and not has_int8()
    key = digest_of(["compiled", graph.checksum, config, is_widened, processor()])
    if model := _latest.pop(key, None):
        _latest[key] = model
        return model
    for oldest in [*_latest][: 1 - _MOST_KEPT]:
        _latest.pop(oldest, None)
    if content := shelf.take(key):
        model = core().import_model(BytesIO(content), "CPU", config)
    else:
        source = graph.model()
        if is_widened:
            widen_weights(source)
        model = core().compile_model(source, "CPU", config)
        shelf.put(model.export_model().getvalue(), key)
    _latest[key] = model
    return model
