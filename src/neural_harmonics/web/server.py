"""The labelling page's routes and guards. Flask routes, and Waitress serves."""

import logging
import os
import secrets
import socket
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

from flask import Blueprint, Flask, Response, abort, jsonify, render_template, request
from threadpoolctl import threadpool_limits
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from neural_harmonics.data.formats.common import UnreadableError
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.options import validate
from neural_harmonics.web.editing import ConflictError
from neural_harmonics.web.images import NoSuchImageError
from neural_harmonics.web.session import Session
from neural_harmonics.web.views import Filters, Page, State, Views

HOST = "127.0.0.1"

# Any port will do, since a tunnel may give the page another.
_HOST_NAMES = (HOST, "localhost", "::1")
_REASONS = ("typical", "doubtful", "browsed", "confirmed", RANDOM)
_SIDES = {"small": 192, "large": 1024}
_MOST_BYTES, _REQUEST_THREADS = 2_000_000, 8
# Python asks the system for these, and Windows' registry may call a script plain text.
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def listening(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise HarmonicsError(
            f"Cannot listen on port {port}: {cause}. Choose another --port."
        ) from error


def serve(session: Session, listener: socket.socket, opens_page: bool) -> None:
    """Answer the page until Ctrl-C, and then close the session."""
    token = secrets.token_urlsafe(16)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A page of images is a queue.
    server = create_server(create_app(session, token), sockets=[listener], threads=_REQUEST_THREADS)
    # The limit is global, and threads that set and restore it would undo each other's.
    with threadpool_limits(1, "blas"), closing(session), closing(server):
        session.advisor.start()
        _announce(listener.getsockname()[1], token, opens_page)
        server.run()


def _announce(port: int, token: str, opens_page: bool) -> None:
    print(address := f"http://{HOST}:{port}/{token}/", flush=True)
    logger.info(
        "Open that address, and press Ctrl-C here when you are done. From another machine, first "
        f"run: ssh -L {port}:{HOST}:{port} USER@THIS-MACHINE"
    )
    # Over SSH, Python would start a text browser in the terminal.
    if opens_page and "SSH_CONNECTION" not in os.environ:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


def create_app(session: Session, token: str) -> Flask:
    """Every address starts with the token. A cookie would reach other servers on this machine."""
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = _MOST_BYTES
    app.register_blueprint(_routes(session), url_prefix=f"/{token}")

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
        if (kind := _TYPES.get(Path(request.path).suffix)) and not response.is_json:
            response.mimetype = kind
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


def _routes(session: Session) -> Blueprint:
    routes, views, editor = Blueprint("label", __name__), Views(session), session.editor
    routes.get("/state")(views.state)
    routes.get("/map")(views.map)
    routes.get("/findings")(views.findings)

    @routes.get("/")
    def page() -> str:
        return render_template("label.html", data=session.images.name, table=str(editor.file.path))

    @routes.get("/images")
    def images() -> Page:
        try:
            filters = Filters(**validate(Filters, request.args.to_dict(), "filter"))
        except HarmonicsError as error:
            abort(400, str(error))
        return views.browse(filters)

    @routes.get("/images/<int:image>/<any(small, large):size>")
    def picture(image: int, size: str) -> Response:
        content = session.images.picture(image, _SIDES[size])
        return Response(
            content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"}
        )

    @routes.post("/labels")
    def labels() -> State:
        match request.get_json():
            case {"changes": [*changes], "reason": str(reason)} if reason in _REASONS:
                editor.label([*map(_change, changes)], reason)
            case _:
                abort(400)
        return views.state()

    @routes.post("/skip")
    def skip() -> State:
        match request.get_json():
            case {"index": int(image), "skipped": bool(is_skipped)}:
                editor.skip(image, is_skipped)
            case _:
                abort(400)
        return views.state()

    @routes.post("/classes")
    def classes() -> State:
        match request.get_json():
            case {"name": str(name), "was": str(old)}:
                editor.rename(old, name)
            case {"name": str(name)}:
                editor.add_class(name)
            case _:
                abort(400)
        return views.state()

    @routes.post("/save")
    def save() -> State:
        session.saver.start(editor.sync())
        return views.state()

    return routes


def _change(given: object) -> tuple[int, str | None, str | None]:
    match given:
        case {"index": int(image), "label": str() | None as label, "was": str() | None as was}:
            return image, label, was
    abort(400)
