"""The labelling page's server and its guards. Flask routes, and Waitress serves."""

import logging
import os
import secrets
import socket
import threading
import webbrowser
from contextlib import closing
from pathlib import Path

from flask import Flask, Response, abort, jsonify, request
from threadpoolctl import threadpool_limits
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from neural_harmonics.data.formats.common import UnreadableError
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.web.editing import ConflictError
from neural_harmonics.web.images import NoSuchImageError
from neural_harmonics.web.routes import routes_of
from neural_harmonics.web.session import Session

HOST = "127.0.0.1"

# Any port will do, since a tunnel may give the page another.
_HOST_NAMES = (HOST, "localhost", "::1")
_MOST_BYTES, _REQUEST_THREADS = 2_000_000, 8
# Python asks the system for these, and Windows' registry may call a script plain text.
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_OLD_ADDRESS = (
    "This address is not the page's. It changes each time that harmonics label starts, so open "
    "the whole address that it printed last. The labels that you made are in the table."
)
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
        session.workers.start()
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
    app.register_blueprint(routes_of(session), url_prefix=f"/{token}")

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
            abort(403, _OLD_ADDRESS)

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update(_HEADERS)
        if (kind := _TYPES.get(Path(request.path).suffix)) and not response.is_json:
            response.mimetype = kind
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> HTTPException | tuple[Response, int]:
        if request.accept_mimetypes.best == "text/html":  # A person reads this one.
            return error
        return jsonify(error=error.description), error.code or 500

    @app.errorhandler(HarmonicsError)
    def mistaken(error: HarmonicsError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 409 if isinstance(error, ConflictError) else 422

    @app.errorhandler(NoSuchImageError)
    @app.errorhandler(UnreadableError)
    def missing(error: Exception) -> tuple[Response, int]:
        return jsonify(error=f"This image cannot be shown: {error}."), 404

    return app
