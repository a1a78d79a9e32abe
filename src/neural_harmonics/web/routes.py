"""What the page may ask for, and what it may change."""

from functools import partial
from typing import Any, TypeVar

import numpy as np
from flask import Blueprint, Response, abort, render_template, request

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.head import Head
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.labels.table import CONFIRMED, RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.options import validate
from neural_harmonics.web import browsing
from neural_harmonics.web.cards import Cards
from neural_harmonics.web.editing import Labelling
from neural_harmonics.web.pictures import SIDES, Look
from neural_harmonics.web.session import Session
from neural_harmonics.web.state import State, state_of

Query = TypeVar("Query")

_OFFERS = ("novel", "typical", "doubtful", RANDOM)
_REASONS = (*_OFFERS, "browsed", CONFIRMED)


def routes_of(session: Session) -> Blueprint:
    routes, editor = Blueprint("label", __name__), session.editor

    @routes.get("/")
    def page() -> str:
        data, channels = session.images.name, session.pictures.channels
        return render_template("label.html", data=data, table=editor.file.path, channels=channels)

    @routes.get("/state")
    def state() -> State:
        return state_of(session, request.args.get("image", type=int))

    @routes.get("/map")
    def points() -> list[browsing.Point]:
        return browsing.points(session)

    @routes.get("/findings/<any(doubtful, copies, outliers):kind>/<int:count>")
    def findings(kind: str, count: int) -> browsing.Findings:
        return browsing.findings(session, kind, count)

    @routes.get("/images")
    def images() -> browsing.Page:
        return browsing.browse(session, _query(browsing.Filters))

    @routes.get(f"/images/<int:image>/<any({', '.join(SIDES)}):size>")
    def picture(image: int, size: str) -> Response:
        session.images.id_of(image)
        content = session.pictures.jpeg(image, SIDES[size], _query(Look))
        return Response(
            content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    @routes.get("/images/<int:image>/evidence")
    def evidence(image: int) -> Response:
        session.images.id_of(image)
        found = session.advisor.predictions
        if not found or (slot := int(found.slots[image])) < 0:
            raise HarmonicsError("This image has no prediction, and so no evidence.")
        heat = partial(_heat, session.images.encoder(), found.head, found.outputs.index(slot))
        content = session.pictures.jpeg(image, SIDES["large"], _query(Look), heat)
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "no-store"})

    @routes.get("/bands")
    def bands() -> list[int]:
        return _query(Look).places(session.pictures.channels)

    @routes.post("/changes")
    def change() -> State:
        match request.get_json():
            case {"label": [*changes], "reason": str(reason)} if reason in _REASONS:
                editor.label([*map(_labelling, changes)], reason)
            case {"skip": int(image), "reason": str(reason)} if reason in _OFFERS:
                editor.skip(image, reason)
            case {"keep": int(image), "as": int(slot)}:
                editor.keep(image, slot)
            case {"add": str(name)}:
                editor.add_class(name)
            case {"rename": int(slot), "to": str(name)}:
                editor.rename(slot, name)
            case {"merge": int(slot), "into": int(other)}:
                editor.merge(slot, other)
            case {"remove": int(slot)}:
                editor.merge(slot, None)
            case _:
                abort(400)
        return state()

    @routes.post("/undo")
    def undo() -> dict[str, Any]:
        """An image that had been offered is offered `again`."""
        done, again = editor.undo(), None
        if done.image is not None and done.reason in _OFFERS:
            again = {**Cards(session)(done.image), "reason": done.reason}
        return {**state(), "undone": done.words, "again": again}

    @routes.post("/save")
    def save() -> State:
        session.saver.start(editor.sync())
        return state()

    return routes


def _heat(encoder: BaseEncoder, head: Head, output: int, pixels: Pixels) -> Floats:
    from neural_harmonics.pipeline.evidence import Evidence  # The page opens without torch.

    return Evidence(encoder, head).of(pixels[None], np.array([output]))[1][0]


def _query(kind: type[Query]) -> Query:
    try:
        return kind(**validate(kind, request.args.to_dict(), "setting"))
    except HarmonicsError as error:
        abort(400, str(error))


def _labelling(given: object) -> Labelling:
    match given:
        case {
            "index": int(image),
            "label": int() | str() | None as label,
            "was": int() | None as was,
        }:
            return Labelling(image, label, was)
    abort(400)
