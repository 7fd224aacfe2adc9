"""Serves ./www on ports 80 and 443 of MOCK_ADDRESS, to requests that have a login with the word "genuine".

It prints a port when it is ready, and logs each request on stderr.
"""
import base64
import os
import ssl
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        scheme, _, token = self.headers.get("Authorization", "").rpartition(" ")
        has_login = "genuine" in (base64.b64decode(token).decode() if scheme == "Basic" else token)
        print(self.command, self.headers["Host"], self.path, "with a credential" if has_login else "with none", file=sys.stderr, flush=True)
        if not has_login:
            self.send_error(401)
        return has_login

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    plain, secure = (ThreadingHTTPServer((os.environ["MOCK_ADDRESS"], port), partial(Handler, directory="www")) for port in [80, 443])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.crt", "server.key")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    threading.Thread(target=plain.serve_forever, daemon=True).start()
    print(443, flush=True)
    secure.serve_forever()
