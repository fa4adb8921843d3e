"""A package index on loopback that wants a login, and a search of images for that login."""

import base64
import contextlib
import gzip
import io
import tarfile
import threading
import uuid
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "horse-battery-staple"
LOGIN = f"reader:{PASSWORD}"


def _wheel(name):
    data, about = io.BytesIO(), f"{name}-1.dist-info"
    with zipfile.ZipFile(data, "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1")
        wheel.writestr(
            f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any"
        )
        wheel.writestr(f"{about}/RECORD", "")
    return data.getvalue()


@contextlib.contextmanager
def serving(address="127.0.0.1"):
    """Gives its port and the name of its one package, which no build has cached."""
    name = f"own{uuid.uuid4().hex[:8]}"
    file = f"{name}-1-py3-none-any.whl"
    pages = {f"/{name}/": f'<a href="/{file}">{file}</a>'.encode(), f"/{file}": _wheel(name)}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            is_known = (
                self.headers["Authorization"]
                == f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
            )
            page = pages.get(self.path, b"") if is_known else b""
            self.send_response(200 if page else 404 if is_known else 401)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            return page

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_port, name
        server.shutdown()


def has_password(data):
    """As it is, or at any place within base64."""
    coded = (base64.b64encode(b" " * shift + PASSWORD.encode())[4:-4] for shift in range(3))
    return any(form in data for form in (PASSWORD.encode(), *coded))


def in_history(api, image):
    """Or in the settings of the image and of each step that led to it."""
    history = api.history(image)
    steps = [api.inspect_image(step["Id"]) for step in history if "<missing>" not in step["Id"]]
    return has_password(repr([history, steps]).encode())


def in_layers(api, image):
    with tarfile.open(fileobj=io.BytesIO(b"".join(api.get_image(image)))) as saved:
        parts = (saved.extractfile(member).read() for member in saved if member.isfile())
        return any(has_password(gzip.decompress(p) if p[:2] == b"\x1f\x8b" else p) for p in parts)
