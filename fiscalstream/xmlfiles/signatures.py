"""Recomputes the XML signature that follows a note, an event or a request to void.

The layouts allow one shape of signature: RSA, over one reference, to the element beside it. Nothing else that a file
may ask for, such as an XPath or another address, is run or followed.
"""

import hashlib
import re
from base64 import b64decode
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from itertools import islice
from typing import cast

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.serialization import load_der_public_key
from lxml import etree

from fiscalstream.xmlfiles.contents import Signature
from fiscalstream.xmlfiles.parser import Element
from fiscalstream.xmlfiles.values import local_name, text

_DSIG, _MORE = "http://www.w3.org/2000/09/xmldsig#", "http://www.w3.org/2001/04/xmldsig-more#"
_INCLUSIVE, _EXCLUSIVE = "http://www.w3.org/TR/2001/REC-xml-c14n-20010315", "http://www.w3.org/2001/10/xml-exc-c14n#"
_IS_EXCLUSIVE = {
    **dict.fromkeys((_INCLUSIVE, f"{_INCLUSIVE}#WithComments"), False),
    **dict.fromkeys((_EXCLUSIVE, f"{_EXCLUSIVE}WithComments"), True),
}
_DIGESTS = {f"{_DSIG}sha1": "sha1", "http://www.w3.org/2001/04/xmlenc#sha256": "sha256"}
_SIGNATURE_HASHES = {f"{_DSIG}rsa-sha1": hashes.SHA1(), f"{_MORE}rsa-sha256": hashes.SHA256()}
# How a certificate's SubjectPublicKeyInfo begins: a sequence, its length, and a sequence with the OID rsaEncryption.
_KEY_INFO = re.compile(rb"\x30(\x81.|\x82..)\x30.\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01", re.DOTALL)
_MALFORMED = (LookupError, ValueError, etree.LxmlError, UnsupportedAlgorithm)


def check(signed: Element) -> tuple[Signature, str | None]:
    """Whether the element is as it was signed, and the digest that its signature states."""
    # A QR code's element may come between the two.
    signature = next((near for near in islice(signed.itersiblings(), 2) if local_name(near) == "Signature"), None)
    if signature is None:
        return "unsigned", None
    # Namespaces that are declared around an element count in its digest. Most documents are signed alone and
    # wrapped later, but some are signed inside their wrapper.
    is_intact = any(_verifies(signed, signature, copy) for copy in (deepcopy, _with_outer_namespaces))
    return "intact" if is_intact else "broken", text(signature, "SignedInfo/Reference/DigestValue")


def _verifies(signed: Element, signature: Element, copy: Callable[[Element], Element]) -> bool:
    try:
        info = _with_outer_namespaces(_only(copy(signature), "SignedInfo"))
        reference = _only(info, "Reference")
        transforms = reference.iter(f"{{{_DSIG}}}Transform")
        forms = [one for one in transforms if one.get("Algorithm") != f"{_DSIG}enveloped-signature"]
        if reference.get("URI") != "#" + signed.attrib["Id"] or len(forms) > 1:
            return False
        digest = _DIGESTS[_only(reference, "DigestMethod").attrib["Algorithm"]]
        if hashlib.new(digest, _canonical(copy(signed), *forms)).digest() != _bytes_in(reference, "DigestValue"):
            return False
        _public_key(text(signature, "KeyInfo/X509Data/X509Certificate") or "").verify(
            _bytes_in(signature, "SignatureValue"),
            _canonical(info, _only(info, "CanonicalizationMethod")),
            padding.PKCS1v15(),
            _SIGNATURE_HASHES[_only(info, "SignatureMethod").attrib["Algorithm"]],
        )
    except (InvalidSignature, *_MALFORMED):
        return False
    return True


def _only(parent: Element, name: str) -> Element:
    """Raises ValueError unless there is exactly one such child."""
    (child,) = parent.iterchildren(f"{{{_DSIG}}}{name}")
    return child


def _bytes_in(parent: Element, name: str) -> bytes:
    return b64decode(_only(parent, name).text or "")


def _with_outer_namespaces(element: Element) -> Element:
    """A copy that declares all that were declared around it."""
    return etree.fromstring(etree.tostring(element, with_tail=False))


def _canonical(root: Element, method: Element | None = None) -> bytes:
    """Only of a root: lxml writes wrong namespaces for an element inside a tree."""
    is_exclusive = method is not None and _IS_EXCLUSIVE[method.attrib["Algorithm"]]
    prefixes = method[0].get("PrefixList", "").split() if method is not None and len(method) else None
    return etree.tostring(root, method="c14n", exclusive=is_exclusive, inclusive_ns_prefixes=prefixes)


@lru_cache(maxsize=32)  # loading a key costs more than the check, and a company has few
def _public_key(certificate: str) -> rsa.RSAPublicKey:
    """Only the key is read. Documents outlive a certificate's dates, and some real ones are not strict DER."""
    der = b64decode(certificate)
    if not (found := _KEY_INFO.search(der)):
        raise ValueError("no RSA key")
    key = load_der_public_key(der[found.start() : found.end(1) + int.from_bytes(found[1][1:])])
    return cast(rsa.RSAPublicKey, key)
