"""One real broker as production has them: TLS, SASL and ACLs, with a listener for each way in."""

import subprocess
from contextlib import contextmanager

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from fiscalstream_cli.local.kafka import command, properties
from tests.kafka.identity import AUDIENCE, ISSUER, IdentityProvider
from tests.support.processes import free_port

PASSWORD = "kafka-password-7f3e"
USERS = ("ingress", "worker", "archiver", "subscriber", "operator", "backup", "restore")
SESSION_SECONDS = 4  # on the OAuth listener, after which it closes a connection that has not logged in again
_PROTOCOLS = {
    "SASLTLS": "SASL_SSL",
    "SASLCLEAR": "SASL_PLAINTEXT",
    "OAUTH": "SASL_SSL",
    "MUTUAL": "SSL",
    "MUTUALOLD": "SSL",  # TLS 1.2
    "ASTRAY": "PLAINTEXT",  # it sends clients on to the next port, where nothing listens
}
_SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
_OAUTH = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"
_PLAIN = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ingress="{PASSWORD}";'


def authority_without_key_usage():
    """As Strimzi makes its CA. Python 3.13 refuses such a one by default."""
    usual = trustme.CA()
    model, key_pem = x509.load_pem_x509_certificate(usual.cert_pem.bytes()), usual.private_key_pem.bytes()
    kept = [extension for extension in model.extensions if not isinstance(extension.value, x509.KeyUsage)]
    dates = [date.replace(tzinfo=None) for date in (model.not_valid_before_utc, model.not_valid_after_utc)]
    builder = x509.CertificateBuilder(model.issuer, model.subject, model.public_key(), 1, *dates, kept)
    certificate = builder.sign(serialization.load_pem_private_key(key_pem, None), hashes.SHA256())
    return trustme.CA.from_pem(certificate.public_bytes(serialization.Encoding.PEM), key_pem)


class SecuredBroker:
    """Its PLAINTEXT listener, `bootstrap`, is the administrator's. Like most brokers, it creates topics on demand."""

    def __init__(self, directory):
        self.directory, self.authority = directory, authority_without_key_usage()
        self.ports = {name: free_port() for name in ("PLAINTEXT", *_PROTOCOLS)}
        self.bootstrap = self.address("PLAINTEXT")
        self.ca_file = self.saved("ca.pem", self.authority.cert_pem)
        self.identity = IdentityProvider(directory)

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def saved(self, name, blob):
        blob.write_to_path(self.directory / name)
        return self.directory / name

    def sasl(self, user, mechanism="SCRAM-SHA-512"):
        """Settings, named as a Stack takes them."""
        return {
            "KAFKA_BOOTSTRAP": self.address("SASLTLS"),
            "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
            "KAFKA_CA_FILE": self.ca_file,
            "KAFKA_SASL_MECHANISM": mechanism,
            "KAFKA_SASL_USERNAME": user,
            "KAFKA_SASL_PASSWORD": PASSWORD,
        }

    def oauth(self, user):
        return {"KAFKA_BOOTSTRAP": self.address("OAUTH"), "KAFKA_CA_FILE": self.ca_file} | self.identity.client(user)

    def mutual(self, user, authority=None):
        issued = (authority or self.authority).issue_cert(f"{user}.test", common_name=user)
        name = f"{user}-stranger" if authority else user
        return {
            "KAFKA_BOOTSTRAP": self.address("MUTUAL"),
            "KAFKA_SECURITY_PROTOCOL": "SSL",
            "KAFKA_CA_FILE": self.ca_file,
            "KAFKA_CERT_FILE": self.saved(f"{name}.pem", issued.cert_chain_pems[0]),
            "KAFKA_KEY_FILE": self.saved(f"{name}.key", issued.private_key_pem),
        }

    @contextmanager
    def running(self):
        users = [f"--add-scram=SCRAM-SHA-512=[name={user},password={PASSWORD}]" for user in USERS]
        start = command(self.directory, self._properties(), formatting=users)
        start.insert(1, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.identity.keys_file.as_uri()}")
        start.insert(1, "-Djdk.tls.namedGroups=x25519,secp256r1")  # handshakes on P-384 took half of its CPU
        with (self.directory / "kafka.log").open("wb") as log:
            process = subprocess.Popen(start, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            with self.identity.running():
                yield process
        finally:
            process.kill()
            process.wait()

    def _properties(self):
        config = properties(self.ports["PLAINTEXT"], self.directory)
        listeners = "".join(f",{name}://{self.address(name)}" for name in _PROTOCOLS)
        advertised = listeners.replace(self.address("ASTRAY"), f"127.0.0.1:{self.ports['ASTRAY'] + 1}")
        protocols = _PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
        for name in ("sasltls", "saslclear"):
            config[f"listener.name.{name}.scram-sha-512.sasl.jaas.config"] = _SCRAM
            config[f"listener.name.{name}.plain.sasl.jaas.config"] = _PLAIN
        return config | {
            "listeners": config["listeners"] + listeners,
            "advertised.listeners": config["advertised.listeners"] + advertised,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "num.network.threads": 1,
            "controller.quorum.append.linger.ms": 0,  # or each ACL takes 25 ms
            "auto.create.topics.enable": "true",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": f"{_OAUTH}LoginModule required;",
            "listener.name.oauth.oauthbearer.sasl.server.callback.handler.class": f"{_OAUTH}ValidatorCallbackHandler",
            "listener.name.oauth.oauthbearer.connections.max.reauth.ms": SESSION_SECONDS * 1000,
            "sasl.oauthbearer.jwks.endpoint.url": self.identity.keys_file.as_uri(),
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": ISSUER,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.mutualold.ssl.client.auth": "required",
            "listener.name.mutualold.ssl.enabled.protocols": "TLSv1.2",
        }

    def _keystore(self):
        """For 127.0.0.1 alone, so that `localhost` is a wrong name. Java reads only PKCS #8 keys."""
        issued = self.authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return self.saved("broker.pem", trustme.Blob(pkcs8 + issued.cert_chain_pems[0].bytes()))
