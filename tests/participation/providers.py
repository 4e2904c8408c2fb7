"""A stand-in on loopback for an OpenID Connect provider and for Hugging Face's `whoami`."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

CLIENT_ID, CLIENT_SECRET = "fidopt-site", "the client's secret"


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = self.signing_key = RSAKey.generate_key(2048, {"kid": "1"})
        self.claims = {}
        """Of whoever signs in next. They go on top of the right ones."""
        self.email_claims, self.has_userinfo = {}, False
        """They are given only for the scope `email`: at the UserInfo endpoint if there is one, else in the ID token."""
        self.users, self.asked, self.codes = {}, [], {}

    def discovery(self):
        paths = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
        paths |= {"userinfo_endpoint": "/userinfo"} if self.has_userinfo else {}
        return {"issuer": self.url} | {name: self.url + path for name, path in paths.items()}

    def redeem(self, form, authorization):
        asked = self.codes.pop(form.get("code"), None)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        is_client = CLIENT_ID in base64.b64decode(authorization.removeprefix("Basic ")).decode()
        if not (asked and is_client and asked["code_challenge"] == challenge.rstrip("=")):
            return 400, {"error": "invalid_grant"}
        now = int(time.time())
        claims = {"iss": self.url, "aud": CLIENT_ID, "iat": now, "exp": now + 60, "nonce": asked["nonce"]}
        granted = self.email_claims if "email" in asked["scope"].split() else {}
        self.userinfo = {"sub": self.claims["sub"]} | granted
        claims |= {} if self.has_userinfo else granted
        token = jwt.encode({"alg": "RS256", "kid": "1"}, claims | self.claims, self.signing_key)
        return 200, {"access_token": "unused", "token_type": "Bearer", "id_token": token}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, address = self.server, urlsplit(self.path)
        if address.path == "/authorize":
            provider.codes[code := secrets.token_hex()] = asked = dict(parse_qsl(address.query))
            self._answer(
                302, {}, Location=f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            )
        elif address.path == "/userinfo":
            self._answer(200, provider.userinfo)
        elif address.path == "/api/whoami-v2":
            provider.asked.append(token := self.headers["Authorization"].removeprefix("Bearer "))
            self._answer(*provider.users.get(token, (401, {"error": "Invalid credentials"})))
        else:
            self._answer(200, {"keys": [provider.key.as_dict()]} if address.path == "/keys" else provider.discovery())

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self._answer(*self.server.redeem(form, self.headers["Authorization"]))

    def _answer(self, status, document, **headers):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def running_provider():
    with Provider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.05,), daemon=True).start()
        yield provider
        provider.shutdown()
