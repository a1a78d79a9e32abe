"""The labelling page's routes and guards. Flask routes, and Waitress serves."""

import secrets
from typing import Any

from flask import Blueprint, Flask, Response, abort, jsonify, render_template, request
from werkzeug.exceptions import HTTPException

from neural_harmonics.data.formats.common import UnreadableError
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.options import validate
from neural_harmonics.web.session import ConflictError, Filters, NoSuchImageError, Session

HOST = "127.0.0.1"

# Any port will do, since a tunnel may give the page another.
_HOST_NAMES = (HOST, "localhost", "::1")
_REASONS = ("typical", "doubtful", "browsed", "confirmed", RANDOM)
_SIDES = {"small": 192, "large": 1024}
_MOST_BYTES = 2_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(session: Session, token: str, names: dict[str, str]) -> Flask:
    """Every address starts with the token. A cookie would reach other servers on this machine."""
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    app.register_blueprint(_routes(session, names), url_prefix=f"/{token}")

    @app.before_request
    def guard() -> None:
        host = request.headers.get("Host", "")
        # Another site's name may be made to point here, so the Host must be this machine's own.
        if host.rpartition(":")[0].strip("[]") not in _HOST_NAMES and host not in _HOST_NAMES:
            abort(403, "This page answers only to localhost.")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            abort(403, "Another site may not use this page.")
        given = request.path.split("/")[1]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            abort(403, "Open the whole address that harmonics label printed. It changes each time.")

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    @app.errorhandler(HarmonicsError)
    def mistaken(error: HarmonicsError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 409 if isinstance(error, ConflictError) else 422

    @app.errorhandler(NoSuchImageError)
    @app.errorhandler(UnreadableError)
    def missing(error: Exception) -> tuple[Response, int]:
        return jsonify(error=f"That image cannot be shown: {error}."), 404

    return app


def _routes(session: Session, names: dict[str, str]) -> Blueprint:
    routes = Blueprint("label", __name__)
    routes.get("/state")(session.state)
    routes.get("/map")(session.map)
    routes.get("/findings")(session.findings)

    @routes.get("/")
    def page() -> str:
        return render_template("label.html", **names)

    @routes.get("/images")
    def images() -> dict[str, Any]:
        try:
            filters = Filters(**validate(Filters, request.args.to_dict(), "filter"))
        except HarmonicsError as error:
            abort(400, str(error))
        return session.browse(filters)

    @routes.get("/images/<int:image>/<any(small, large):size>")
    def picture(image: int, size: str) -> Response:
        content = session.images.picture(session.require_read(image), _SIDES[size])
        return Response(
            content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    @routes.post("/labels")
    def labels() -> dict[str, Any]:
        match request.get_json():
            case {"changes": [*changes], "reason": str(reason)} if reason in _REASONS:
                session.label([*map(_change, changes)], reason)
            case _:
                abort(400)
        return session.state()

    @routes.post("/skip")
    def skip() -> dict[str, Any]:
        match request.get_json():
            case {"index": int(image), "skipped": bool(is_skipped)}:
                session.skip(image, is_skipped)
            case _:
                abort(400)
        return session.state()

    @routes.post("/classes")
    def classes() -> dict[str, Any]:
        match request.get_json():
            case {"name": str(name), "was": str(old)}:
                session.rename(old, name)
            case {"name": str(name)}:
                session.add_class(name)
            case _:
                abort(400)
        return session.state()

    @routes.post("/save")
    def save() -> dict[str, Any]:
        session.save()
        return session.state()

    return routes


def _change(given: object) -> tuple[int, str | None, str | None]:
    match given:
        case {"index": int(image), "label": str() | None as label, "was": str() | None as was}:
            return image, label, was
    abort(400)
