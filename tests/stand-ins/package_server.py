"""Usage: package_server.py DIRECTORY... Serves the npm packages and the wheels below them as registries do.

It prints its port. MOCK_ADDRESS and MOCK_PORT say where to listen. With MOCK_DOWNLOADS, a URL of that address,
it sends clients there for the wheels, as a registry does that has a host for its downloads.
"""
import base64
import hashlib
import io
import json
import os
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

DOWNLOADS = os.environ.get("MOCK_DOWNLOADS", "")
PUBLISHED = "2020-01-01T00:00:00.000Z"
# By name and version, each package's manifest. The files are the tarballs and the wheels.
PACKAGES: dict[str, dict[str, dict[str, Any]]] = {}
FILES: dict[str, bytes] = {}


def add_package(top: Path) -> None:
    manifest, packed = json.loads((top / "package.json").read_text()), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for path in sorted(top.rglob("*")):
            if path.is_file() and "node_modules" not in path.relative_to(top).parts:
                member = tarfile.TarInfo(f"package/{path.relative_to(top)}")
                member.size, member.mode = path.stat().st_size, path.stat().st_mode & 0o777
                archive.addfile(member, io.BytesIO(path.read_bytes()))
    name, version, content = manifest["name"], manifest["version"], packed.getvalue()
    file = f"{name}/-/{name.split('/')[-1]}-{version}.tgz"
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
    FILES[file] = content
    PACKAGES.setdefault(name, {})[version] = manifest | {"dist": {"tarball": file, "integrity": integrity, "shasum": hashlib.sha1(content).hexdigest()}}


def describe(name: str, origin: str) -> bytes:
    versions = {version: own | {"dist": own["dist"] | {"tarball": f"{origin}/{own['dist']['tarball']}"}} for version, own in PACKAGES[name].items()}
    times = {key: PUBLISHED for key in [*versions, "created", "modified"]}
    return json.dumps({"name": name, "dist-tags": {"latest": max(versions)}, "versions": versions, "time": times}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, kind = unquote(self.path).strip("/"), "application/json"
        if path == "simple":
            names = [name.partition("-")[0] for name in FILES if name.endswith(".whl")]
            body, kind = "".join(f'<a href="{name}/">{name}</a>' for name in names).encode(), "text/html"
        elif path.startswith("simple/"):
            wheels = [name for name in FILES if name.lower().startswith(path.removeprefix("simple/").replace("-", "_") + "-") and name.endswith(".whl")]
            body, kind = "".join(f'<a href="{DOWNLOADS}/{name}">{name}</a>' for name in wheels).encode(), "text/html"
        else:
            body = describe(path, f"http://{self.headers['Host']}") if path in PACKAGES else FILES.get(path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


if __name__ == "__main__":
    for directory in map(Path, sys.argv[1:]):
        FILES |= {wheel.name: wheel.read_bytes() for wheel in directory.glob("*.whl")}
        for found in directory.rglob("package.json"):
            parent = found.parent.parent
            if (parent.parent if parent.name.startswith("@") else parent).name == "node_modules":
                add_package(found.parent)
    ThreadingHTTPServer.request_queue_size = 256
    address = os.environ.get("MOCK_ADDRESS", "127.0.0.1")
    server = ThreadingHTTPServer((address, int(os.environ.get("MOCK_PORT", 0))), Handler)
    if DOWNLOADS:
        threading.Thread(target=ThreadingHTTPServer((address, urlsplit(DOWNLOADS).port or 80), Handler).serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    server.serve_forever()
