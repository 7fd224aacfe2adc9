#!/usr/bin/env python3
"""The login services of Claude Code and Codex, in front of the scripted model.

Usage: token_server.py PORT 'SHELL COMMAND'   (it speaks TLS on MOCK_ADDRESS, as mock_model.py does)
A code or a refresh token works once, and the model takes only the newest access token. Every token
holds the word "genuine". A token lasts as many seconds as ./lifetime says, or a day. While ./hold
exists a refresh is spent and not answered, and ./revoked ends the access token. A refresh repeats the token that it
spent, and /echo the newest refresh token, as a careless service might.
Each request to a token endpoint is logged on stderr as a line of JSON.
"""
import base64
import hashlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit
from uuid import uuid4

import mock_model
from mock_model import Json

ACCOUNT = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account-1", "chatgpt_user_id": "user-1"}
SCOPE = "user:profile user:inference user:sessions:claude_code user:mcp_servers"
PROFILE: Json = {"account": {"uuid": "account-1", "email": "me@example.test"},
           "organization": {"uuid": "organization-1", "organization_type": "claude_max", "rate_limit_tier": "tier"}}
LOCK = threading.Lock()
CHALLENGES: dict[str, str] = {}
LIVE: dict[str, str] = {}


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def token(kind: str, claims: Json | None) -> str:
    word = f"genuine-{kind}-{uuid4().hex}"
    return word if claims is None else f"{encoded(b'{}')}.{encoded(json.dumps(claims).encode())}.{word}"


def issue(is_codex: bool) -> Json:
    lifetime = int(Path("lifetime").read_text()) if Path("lifetime").exists() else 86400
    claims = {"exp": int(time.time()) + lifetime, "email": "me@example.test", "https://api.openai.com/auth": ACCOUNT}
    LIVE.update(access_token=token("access", claims if is_codex else None), refresh_token=token("refresh", None))
    Path("revoked").unlink(missing_ok=True)
    extra: Json = {"id_token": token("id", claims)} if is_codex else {"scope": SCOPE, **PROFILE}
    return {**LIVE, "token_type": "Bearer", "expires_in": lifetime, **extra}


def new_code(challenge: str) -> str:
    code = uuid4().hex
    CHALLENGES[code] = challenge
    return code


def challenge_of(verifier: str) -> str:
    return encoded(hashlib.sha256(verifier.encode()).digest())


class Handler(mock_model.Handler):
    def json(self, status: int, body: Json) -> None:
        self.reply(status, json.dumps(body), "application/json")

    def has_key(self) -> bool:
        sent = self.headers.get("Authorization")
        return sent == f"Bearer {LIVE.get('access_token')}" and not Path("revoked").exists()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        asked = dict(parse_qsl(url.query))
        if url.path.endswith("/oauth/authorize"):
            answer = urlencode({"code": new_code(asked["code_challenge"]), "state": asked["state"]})
            self.send_response(302)
            self.send_header("Location", f"{asked['redirect_uri']}?{answer}")
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif url.path == "/echo":
            self.reply(200, LIVE.get("refresh_token", "") + "\n")
        elif url.path == "/api/oauth/profile":
            self.json(200 if self.has_key() else 401, PROFILE)
        elif url.path == "/api/oauth/claude_cli/roles":
            self.json(200 if self.has_key() else 401, {"organization_role": "admin", "organization_name": "Mine"})
        elif url.path == "/backend-api/wham/accounts/check":
            routing = {"workspace_backend_origin": "https://us.chatgpt.com", "account_routing_override": "us"}
            self.json(200 if self.has_key() else 401, {"accounts": [{"id": "account-1", **routing}]})
        else:
            # After 426, Codex does without its WebSocket at once.
            self.reply(426 if "Upgrade" in self.headers else 404)

    def do_POST(self) -> None:
        if not self.path.endswith(("/oauth/token", "/deviceauth/usercode", "/deviceauth/token")):
            return super().do_POST()
        text = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if self.path.endswith("/usercode"):
            return self.json(200, {"device_auth_id": "device-1", "user_code": "ABCD-1234", "interval": "1"})
        if self.path.endswith("/deviceauth/token"):
            challenge = challenge_of("verifier")
            return self.json(200, {"authorization_code": new_code(challenge), "code_challenge": challenge, "code_verifier": "verifier"})
        kind = self.headers.get("Content-Type", "")
        asked: Json = json.loads(text) if "json" in kind else dict(parse_qsl(text))
        with LOCK:
            if asked["grant_type"] == "authorization_code":
                is_good = CHALLENGES.pop(asked["code"], None) == challenge_of(asked["code_verifier"])
            else:
                is_good = asked["grant_type"] == "refresh_token" and asked["refresh_token"] == LIVE.get("refresh_token")
            answer = issue(self.headers.get("Host") == "auth.openai.com") if is_good else {"error": "invalid_grant"}
            answer |= {"replaces": asked["refresh_token"]} if "refresh_token" in asked else {}
        seen = {"url": f"{self.headers.get('Host')}{self.path}", "agent": self.headers.get("User-Agent"), "type": kind}
        mock_model.log(json.dumps({**seen, "body": asked, "granted": is_good}))
        while Path("hold").exists():
            time.sleep(0.05)
        self.json(200 if is_good else 400, answer)


if __name__ == "__main__":
    if len(sys.argv) != 3 or not os.environ.get("MOCK_KEY"):
        sys.exit(__doc__)
    mock_model.serve(Handler, int(sys.argv[1]), sys.argv[2])
