#!/usr/bin/env python3
"""Serves repositories over HTTPS through the real `git http-backend`, to one user and token.

Usage: git_server.py ROOT CERTIFICATE KEY USER:TOKEN. Prints its loopback port when it is ready.
"""
import base64
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROOT, CERTIFICATE, KEY, LOGIN = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(LOGIN.encode()).decode():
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
            }
            reply = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | variables)
            self.send_response(200)
        self.send_header("Content-Length", str(len(reply.partition(b"\r\n\r\n")[2])))
        self.flush_headers()
        self.wfile.write(reply)

    do_POST = do_GET


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    print(server.server_port, flush=True)
    server.serve_forever()
