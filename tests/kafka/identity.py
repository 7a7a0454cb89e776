"""An OAuth 2.0 token endpoint on loopback, whose signed tokens a real broker verifies."""

import json
import os
import ssl
import threading
import time
from base64 import b64decode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

import trustme
from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT_SECRET = "client secret+4c1a/=&"
AUDIENCE = "kafka"
ISSUER = "https://issuer.test"


class IdentityProvider:
    """Any client id with CLIENT_SECRET gets a token, whose subject it is. Set `answer` to give that instead."""

    def __init__(self, directory):
        self.answer, self.lifetime, self.requests, self.tokens = None, 3600, [], []
        self._key = ECKey.generate_key("P-256", {"kid": "1", "use": "sig"})
        self.keys_file, self.ca_file = directory / "jwks.json", directory / "identity-ca.pem"
        self.keys_file.write_text(json.dumps({"keys": [self._key.as_dict(private=False)]}))
        self._authority = trustme.CA()
        self._authority.cert_pem.write_to_path(self.ca_file)

    def client(self, client_id):
        """Settings, named as a Stack takes them."""
        return {
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_SASL_MECHANISM": "OAUTHBEARER",
            "KAFKA_OAUTH_TOKEN_URL": self.url,
            "KAFKA_OAUTH_CA_FILE": self.ca_file,
            "KAFKA_OAUTH_CLIENT_ID": client_id,
            "KAFKA_OAUTH_CLIENT_SECRET": CLIENT_SECRET,
            "KAFKA_OAUTH_AUDIENCE": AUDIENCE,
        }

    def _respond(self, authorization, form):
        self.requests.append(form)
        if self.answer:
            return self.answer
        client_id, secret = map(unquote_plus, b64decode(authorization.removeprefix("Basic ")).decode().split(":"))
        if secret != CLIENT_SECRET or form["grant_type"] != "client_credentials":
            return 401, json.dumps({"error": "invalid_client", "error_description": f"{secret} is wrong"})
        now = int(time.time())
        claims = {"iss": ISSUER, "sub": client_id, "aud": form.get("audience"), "iat": now, "exp": now + self.lifetime}
        self.tokens.append(jwt.encode({"alg": "ES256", "kid": "1"}, claims, self._key))
        return 200, json.dumps({"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": self.lifetime})

    @contextmanager
    def running(self):
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                status, body = respond(self.headers["Authorization"], form)
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body.encode())

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert("127.0.0.1").configure_cert(context)
        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.socket = context.wrap_socket(server.socket, server_side=True)
            self.url = f"https://127.0.0.1:{server.server_port}/token"
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()


def use_dummy_aws_keys(monkeypatch, directory):
    """Static keys, and no other source of credentials: AWS's library must ask nobody."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "DUMMYKEYID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(directory / "no-such-file"))
