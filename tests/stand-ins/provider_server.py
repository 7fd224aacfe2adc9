"""A company's model providers, in front of the scripted model: a gateway, Bedrock with AWS's SSO, and Google's APIs.

Usage: provider_server.py PORT 'SHELL COMMAND'   (it speaks TLS on MOCK_ADDRESS, as mock_model.py does)
Every credential that it takes or gives holds the word "genuine". It checks signatures with AWS's own library, and so
needs the Python of the AWS CLI for Bedrock. AWS's keys last as many seconds as ./lifetime says, or an hour.
Each request is logged on stderr, with the credential that it had.
"""
import base64
import importlib
import json
import re
import struct
import sys
import time
import zlib
from pathlib import Path
from urllib.parse import parse_qs

import mock_model
from mock_model import Json, log

AWS_KEYS: dict[str, tuple[str, str]] = {}


def aws_event(event: Json) -> bytes:
    """One message of AWS's event stream."""
    names = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(bytes([len(k)]) + k.encode() + b"\x07" + struct.pack(">H", len(v)) + v.encode() for k, v in names.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class Handler(mock_model.Handler):
    def json(self, body: Json, status: int = 200) -> None:
        self.reply(status, json.dumps(body), "application/json")

    def signer(self, body: bytes) -> str | None:
        """The id of the key that has signed the request, if the signature is right."""
        found = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(\w+)/\d+/([\w-]+)/bedrock/aws4_request, ?SignedHeaders=(\S+), ?Signature=(\w+)",
                             self.headers.get("Authorization", ""))
        if not found or found[1] not in AWS_KEYS or self.headers["X-Amz-Security-Token"] != AWS_KEYS[found[1]][1]:
            return None
        # The CLI has its own copy of the library, which has its usual name once the CLI is imported.
        importlib.import_module("awscli")
        auth, awsrequest, credentials = (importlib.import_module(f"botocore.{name}") for name in ["auth", "awsrequest", "credentials"])
        request = awsrequest.AWSRequest(self.command, f"https://{self.headers['Host']}{self.path}", data=body,
                                        headers={name: self.headers[name] for name in found[3].split(";")})
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signing = auth.SigV4Auth(credentials.Credentials(found[1], *AWS_KEYS[found[1]]), "bedrock", found[2])
        signature = signing.signature(signing.string_to_sign(request, signing.canonical_request(request)), request)
        return found[1] if signature == found[4] else None

    def bedrock(self, body: bytes) -> None:
        key = self.signer(body)
        log("signed by", key)
        if not key:
            self.json({"message": f"bad signature, with {self.headers['X-Amz-Security-Token']}"}, 403)
        elif self.path.endswith("/invoke-with-response-stream"):
            events = mock_model.messages(json.loads(body) | {"model": "claude"})
            self.reply(200, b"".join(map(aws_event, events)), "application/vnd.amazon.eventstream")
        else:
            self.json({"inferenceProfileSummaries": [], "type": "message", "content": [], "usage": {}})

    def sso(self) -> None:
        if self.headers["x-amz-sso_bearer_token"] != "genuine-sso":
            return self.json({"message": "Session token not found or invalid"}, 401)
        key = f"KEY{len(AWS_KEYS)}"
        secret, session = AWS_KEYS[key] = f"genuine-secret-{key}", f"genuine-session-{key}"
        lifetime = int(Path("lifetime").read_text()) if Path("lifetime").exists() else 3600
        self.json({"roleCredentials": {"accessKeyId": key, "secretAccessKey": secret, "sessionToken": session,
                                       "expiration": int(time.time() + lifetime) * 1000}})

    def google_token(self, body: bytes) -> None:
        form = {name: values[0] for name, values in parse_qs(body.decode()).items()}
        if "assertion" in form:
            Path("assertion").write_text(form["assertion"])
        elif form.get("refresh_token") != "genuine-refresh" or not form["client_id"].endswith(".googleusercontent.com"):
            return self.json({"error": "invalid_grant"}, 400)
        self.json({"access_token": "genuine-google-access", "expires_in": 3599})

    def google(self, body: bytes) -> None:
        method = self.path.split("?")[0].split(":")[-1]
        if self.headers["Authorization"] != "Bearer genuine-google-access":
            self.json({"error": {"code": 401}}, 401)
        elif method == "streamRawPredict":
            self.stream(list(mock_model.messages(json.loads(body) | {"model": "claude"})))
        elif method.endswith("enerateContent"):
            # Code Assist wraps the request and each chunk.
            request = json.loads(body)
            chunks = [{"response": own} if "request" in request else own for own in mock_model.generate(request.get("request", request))]
            self.stream(chunks) if method.startswith("stream") else self.json(chunks[0])
        else:
            self.json({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "app", "email": "me@corp.test", "expires_in": 60, "scope": "all"})

    def answer(self) -> None:
        host, body = self.headers["Host"], self.body()
        log(self.command, host, self.path, "with a credential" if b"genuine" in str(self.headers).encode() + body else "with none")
        if self.path == "/challenge":
            self.reply(403, "<html>", "text/html", {"cf-mitigated": "challenge"})
        elif host.startswith("portal.sso."):
            self.sso()
        elif host.startswith("bedrock"):
            self.bedrock(body)
        elif (host, self.path) == ("oauth2.googleapis.com", "/token"):
            self.google_token(body)
        elif host.endswith(".googleapis.com"):
            self.google(body)
        elif self.command == "POST":
            self.complete(body)
        else:
            self.reply(404)

    do_GET = do_POST = do_PUT = do_DELETE = answer


if __name__ == "__main__":
    mock_model.serve(Handler, int(sys.argv[1]), sys.argv[2])
