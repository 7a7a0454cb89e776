"""A real kube-apiserver on loopback, with no nodes and no controllers, and a pod's container as a process."""

import json
import re
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import requests
import trustme

from tests.deploy.containers import ROOT, mover, program, require
from tests.support.processes import COMMAND, environment, free_port

CHART = ROOT / "deploy"
_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class Cluster:
    def __init__(self, directory):
        require("helm", "etcd", "kube-apiserver")
        self.directory, self._port, self._token = directory, free_port(), secrets.token_hex()
        self._url, self._ca_file = f"https://127.0.0.1:{self._port}", str(directory / "ca.pem")

    @contextmanager
    def running(self):
        here, etcd_port, authority = self.directory, free_port(), trustme.CA()
        authority.cert_pem.write_to_path(self._ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(here / "server.pem")
        (here / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        etcd_url = f"http://127.0.0.1:{etcd_port}"
        etcd = [f"--listen-client-urls={etcd_url}", f"--advertise-client-urls={etcd_url}"]
        etcd += [f"--listen-peer-urls=http://127.0.0.1:{etcd_port + 1}"]
        server = [
            *(f"--etcd-servers={etcd_url}", f"--secure-port={self._port}", "--token-auth-file=tokens"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--{key}-file=server.pem" for key in ("tls-cert", "tls-private-key")),
            *(f"--service-account-{key}-file=server.pem" for key in ("key", "signing-key")),
            *(f"--service-account-issuer={self._url}", "--service-cluster-ip-range=10.0.0.0/24"),
            "--disable-admission-plugins=ServiceAccount",  # no controller makes a namespace's default one
            *("--watch-cache=false", "--enable-priority-and-fairness=false"),  # for a cheaper start
        ]
        (here / "etcd").mkdir()
        with ExitStack() as stack:
            stack.enter_context(program(["etcd", *etcd], here / "etcd"))
            self._server = stack.enter_context(program(["kube-apiserver", *server], here, {"GOGC": "400"}))
            yield self

    def is_ready(self):
        if self._server.poll() is not None:
            raise RuntimeError("kube-apiserver exited")
        with suppress(requests.ConnectionError):
            return self.request("GET", "/readyz").ok

    def knows(self, *kinds):
        """Whether they are in the discovery document that Helm reads, which lags behind a new definition."""
        known = self.request("GET", "/apis", accept=_DISCOVERY).text
        return all(f'"{kind}"' in known for kind in kinds)

    def request(self, method, path, body=None, accept="*/*", **query):
        headers = {"Authorization": f"Bearer {self._token}", "Accept": accept}
        options = {"json": body, "params": query, "headers": headers, "verify": self._ca_file, "timeout": 60}
        return requests.request(method, self._url + path, **options)

    def create(self, path, body, **query):
        answer = self.request("POST", path, body, fieldValidation="Strict", **query)
        assert answer.status_code == 201, answer.text
        return answer.json()

    def helm(self, *arguments, values):
        server = [f"--kube-apiserver={self._url}", f"--kube-ca-file={self._ca_file}", f"--kube-token={self._token}"]
        done = helm(self.directory, *arguments, *server, values=values)
        assert done.returncode == 0, done.stderr
        return done


def helm(directory, *arguments, values):
    """Never with the developer's own cluster or caches."""
    require("helm")
    env = {"PATH": environment()["PATH"], "HOME": str(directory)}
    command = ["helm", *map(str, arguments), "--values=-"]
    return subprocess.run(command, input=json.dumps(values), env=env, capture_output=True, text=True, timeout=120)


class Pod:
    """Does a kubelet's work for a pod's one container, with its port on loopback and its mounts in directories.

    `volumes` has a directory for each Secret and claim, by name. A StatefulSet's own volume is named "data".
    """

    def __init__(self, spec, directory, volumes):
        (self._container,), self.directory, self.port = spec["containers"], directory, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        directory.mkdir()
        sources = {"data": "data"}
        for volume in spec["volumes"]:
            secret, claim = volume.get("secret", {}), volume.get("persistentVolumeClaim", {})
            sources[volume["name"]] = secret.get("secretName") or claim.get("claimName")
        mounts = [mount for mount in self._container["volumeMounts"] if sources[mount["name"]]]
        moves = {mount["mountPath"]: volumes[sources[mount["name"]]] for mount in mounts}
        ports = {str(port["containerPort"]): self.port for port in self._container.get("ports", [])}
        moved = mover({f":{old}": f":{new}" for old, new in ports.items()} | moves | {"0.0.0.0": "127.0.0.1"})

        self.env = {}
        for variable in self._container["env"]:
            if "valueFrom" in variable:
                value = {"status.podIP": "127.0.0.1"}[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda name: self.env[name[1]], variable["value"])
            self.env[variable["name"]] = moved(value)
        *wrapper, entry_point = map(moved, self._container.get("command", ["fiscalstream"]))
        assert entry_point == "fiscalstream"
        self._command = [*wrapper, *COMMAND, *(ports.get(word) or moved(word) for word in self._container["args"])]

    def run(self):
        return program(self._command, self.directory, self.env)

    def passes(self, probe):
        asked = self._container[probe]["httpGet"]
        assert [asked["port"]] == [port["name"] for port in self._container["ports"]]
        with suppress(requests.ConnectionError):
            return requests.get(self.url + asked["path"], timeout=30).ok
        return False
