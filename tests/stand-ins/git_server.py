#!/usr/bin/env python3
"""Serves repositories over HTTPS through the real `git http-backend`, to one user and token.

Usage: git_server.py ROOT CERTIFICATE KEY USER:TOKEN. Prints its loopback port when it is ready.
With MOCK_ADDRESS it listens on port 443 there. On a host named api.* it answers 200 to the token.
"""
import base64
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
        if self.headers["Host"].startswith("api.") and sent == "token " + LOGIN.partition(":")[2]:
            reply = b"\r\n\r\n{}"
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

    do_POST = do_PUT = do_GET


if __name__ == "__main__":
    address = os.environ.get("MOCK_ADDRESS")
    server = ThreadingHTTPServer((address, 443) if address else ("127.0.0.1", 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
