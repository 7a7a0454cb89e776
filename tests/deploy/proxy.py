"""The real Caddy with the shipped Caddyfile, moved to loopback."""

import subprocess

from tests.deploy.containers import ROOT, mover, program, require
from tests.support.processes import environment, free_port


class Proxy:
    def __init__(self, directory, ingress_ports):
        require("caddy")
        self.directory, self.port, self.tls_port = directory, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.ca_file = directory / "caddy/pki/authorities/local/root.crt"
        moves = {f"{name}:8080": f"127.0.0.1:{port}" for name, port in ingress_ports.items()}
        moves |= {":8080": f":{self.port}", ":443": f":{self.tls_port}", "\n{\n": "\n{\ndefault_bind 127.0.0.1\n"}
        (directory / "Caddyfile").write_text(mover(moves)((ROOT / "deploy/compose/Caddyfile").read_text()))
        self._moved = mover({"/etc/caddy": directory})
        self._env = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(directory))
        # For localhost, Caddy issues the certificate itself and asks nobody.
        self._env |= {"PROXY_DOMAIN": "localhost", "CADDY_ADMIN": f"127.0.0.1:{free_port()}"}

    def run(self, command=("caddy", "run", "--config", "/etc/caddy/Caddyfile")):
        return program(map(self._moved, command), self.directory, self._env)

    def execute(self, command):
        subprocess.run(list(map(self._moved, command)), env=environment() | self._env, check=True, timeout=60)
