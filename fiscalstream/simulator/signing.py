"""XML signatures by an invented company. The same text always gets the same signature."""

import hashlib
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

_DSIG = "http://www.w3.org/2000/09/xmldsig#"


class Algorithms(NamedTuple):
    canonical_form: str
    digest: str
    signature: str
    hash: hashes.HashAlgorithm


SEFAZ = Algorithms("http://www.w3.org/TR/2001/REC-xml-c14n-20010315", f"{_DSIG}sha1", f"{_DSIG}rsa-sha1", hashes.SHA1())
NFSE = Algorithms(
    "http://www.w3.org/2001/10/xml-exc-c14n#",
    "http://www.w3.org/2001/04/xmlenc#sha256",
    "http://www.w3.org/2001/04/xmldsig-more#rsa-sha256",
    hashes.SHA256(),
)


class Signable(NamedTuple):
    """An element with an Id. Its `content` must be canonical XML already: that makes signing quick."""

    tag: str
    namespace: str
    id: str
    content: str
    version: str | None = None
    algorithms: Algorithms = SEFAZ

    def text(self) -> str:
        version = f' versao="{self.version}"' if self.version else ""
        return f'<{self.tag} xmlns="{self.namespace}" Id="{self.id}"{version}>{self.content}</{self.tag}>'

    def digest(self) -> str:
        return b64encode(hashlib.new(self.algorithms.hash.name, self.text().encode()).digest()).decode()

    def signed(self) -> str:
        """The element, followed by its signature."""
        form, digest, signature, hash = self.algorithms
        info = (
            f'<CanonicalizationMethod Algorithm="{form}"></CanonicalizationMethod>'
            f'<SignatureMethod Algorithm="{signature}"></SignatureMethod><Reference URI="#{self.id}"><Transforms>'
            f'<Transform Algorithm="{_DSIG}enveloped-signature"></Transform><Transform Algorithm="{form}"></Transform>'
            f'</Transforms><DigestMethod Algorithm="{digest}"></DigestMethod>'
            f"<DigestValue>{self.digest()}</DigestValue></Reference>"
        )
        key, certificate = _identity()
        value = key.sign(f'<SignedInfo xmlns="{_DSIG}">{info}</SignedInfo>'.encode(), padding.PKCS1v15(), hash)
        return (
            f'{self.text()}<Signature xmlns="{_DSIG}"><SignedInfo>{info}</SignedInfo>'
            f"<SignatureValue>{b64encode(value).decode()}</SignatureValue>"
            f"<KeyInfo><X509Data><X509Certificate>{certificate}</X509Certificate></X509Data></KeyInfo></Signature>"
        )


@cache
def _identity() -> tuple[rsa.RSAPrivateKey, str]:
    """A key that is no secret, and short so that it signs quickly, with a certificate that has expired."""
    p, q, e = 2**512 - 569, 2**512 - 629, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    public = rsa.RSAPublicNumbers(e, p * q)
    key = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public).private_key()
    name = x509.Name.from_rfc4514_string("CN=FISCALSTREAM SIMULATOR")
    since, until = datetime(2020, 1, 1, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, since, until).sign(key, hashes.SHA256())
    return key, b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()
