"""Recomputes the XML signature that follows a note, an event or a request to void."""

from base64 import b64decode
from copy import deepcopy
from functools import lru_cache
from itertools import islice

import xmlsec
from lxml import etree
from xmlsec import constants

from fiscalstream.xmlfiles.contents import Signature
from fiscalstream.xmlfiles.parser import Element
from fiscalstream.xmlfiles.values import local_name, text

# xmlsec would otherwise run whatever a file asks for, XPath and XSLT included.
_CANONICAL_FORMS = (
    constants.TransformInclC14N,
    constants.TransformInclC14NWithComments,
    constants.TransformExclC14N,
    constants.TransformExclC14NWithComments,
)
_FOR_REFERENCES = (*_CANONICAL_FORMS, constants.TransformEnveloped, constants.TransformSha1, constants.TransformSha256)
_FOR_SIGNATURES = (*_CANONICAL_FORMS, constants.TransformRsaSha1, constants.TransformRsaSha256)
_MOST_TRANSFORMS = 2  # as the layouts say. Each one goes over the whole element


def check(signed: Element) -> tuple[Signature, str | None]:
    """Whether the element is as it was signed, and the digest that its signature states."""
    # A QR code's element may come between the two.
    signature = next((near for near in islice(signed.itersiblings(), 2) if local_name(near) == "Signature"), None)
    if signature is None:
        return "unsigned", None
    digest = text(signature, "SignedInfo/Reference/DigestValue")
    if not _covers_only(signature, signed.get("Id", "")):
        return "broken", digest
    # Namespaces that are declared around an element count in its digest. Most documents are signed alone and
    # wrapped later, but some are signed inside their wrapper.
    is_intact = any(_verifies(signed, signature, namespaces) for namespaces in ({}, signed.nsmap))
    return "intact" if is_intact else "broken", digest


def _covers_only(signature: Element, element_id: str) -> bool:
    """xmlsec checks whatever a reference names, which could be another element or an XPath expression."""
    references = [reference.get("URI") for reference in signature.iter("{*}Reference")]
    transforms = list(signature.iter("{*}Transform"))
    return element_id.isalnum() and references == [f"#{element_id}"] and len(transforms) <= _MOST_TRANSFORMS


def _verifies(signed: Element, signature: Element, namespaces: dict[str | None, str]) -> bool:
    """On a copy of the two alone, so that no other element with the same Id can stand in for `signed`."""
    pair = etree.Element("pair", nsmap=namespaces)
    pair.extend((deepcopy(signed), deepcopy(signature)))
    context = xmlsec.SignatureContext()
    for transform in _FOR_REFERENCES:
        context.enable_reference_transform(transform)
    for transform in _FOR_SIGNATURES:
        context.enable_signature_transform(transform)
    try:
        context.key = _public_key(text(signature, "KeyInfo/X509Data/X509Certificate") or "")
        context.register_id(pair[0], "Id")
        context.verify(pair[1])
    except (xmlsec.Error, ValueError):
        return False
    return True


@lru_cache(maxsize=32)  # loading a certificate costs more than the check, and a company has few
def _public_key(certificate: str) -> xmlsec.Key:
    """Whatever the certificate's dates: documents outlive it."""
    return xmlsec.Key.from_memory(b64decode(certificate), constants.KeyDataFormatCertDer)
