#!/usr/bin/env python3
"""Serves repositories over HTTPS through the real `git http-backend`, to one user and token.

Usage: git_server.py ROOT CERTIFICATE KEY USER:TOKEN. Prints its loopback port when it is ready.
With MOCK_ADDRESS it listens on port 443 there. On a host named api.* it is github_api.py, which needs no token for
the repository public/lib. It logs each of those requests on stderr, with whether it had the token.
"""
import base64
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import github_api

ROOT, CERTIFICATE, KEY, LOGIN = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def body(self) -> bytes:
        """git sends a large pack in chunks."""
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def do_GET(self) -> None:
        body, sent = self.body(), self.headers.get("Authorization")
        has_token = sent in [f"{scheme} {LOGIN.partition(':')[2]}" for scheme in ("token", "Bearer")]
        if self.headers["Host"].startswith("api.") and (has_token or sent is None and "/public/lib" in self.path):
            print("with" if has_token else "without", "the token:", self.command, self.path, body.decode(), file=sys.stderr, flush=True)
            headers, text = github_api.answer(self.path, body, self.headers.get("Accept", ""))
            reply = "\r\n".join(f"{name}: {value}" for name, value in ({"Server": "api"} | headers).items()).encode() + b"\r\n\r\n" + text.encode()
            self.send_response(200)
        elif sent != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            reply = b'WWW-Authenticate: Basic realm="git"\r\n\r\n'
            self.send_response(401)
        else:
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": ROOT,
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": LOGIN.partition(":")[0],
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            }
            reply = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
            self.send_response(200)
        self.send_header("Content-Length", str(len(reply.partition(b"\r\n\r\n")[2])))
        self.flush_headers()
        self.wfile.write(reply)

    do_POST = do_PUT = do_DELETE = do_GET


if __name__ == "__main__":
    address = os.environ.get("MOCK_ADDRESS")
    server = ThreadingHTTPServer((address, 443) if address else ("127.0.0.1", 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
