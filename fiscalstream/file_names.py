"""The names under which accountants and their programs expect a document's files."""

from collections.abc import Mapping
from typing import Any

from fiscalstream.tffiscal.access_key import numbering
from fiscalstream.tffiscal.catalogue import KINDS

_FAMILIES = {"55": "NFe", "65": "NFe", "57": "CTe", "99": "DCe", "": "NFSe"}  # by the model in the key


def file_name(access_key: str, file: Mapping[str, Any]) -> str:
    """`file` has the shape of `models.File`. `proc` says that an XML includes its protocol."""
    if file["kind"] == "pdf":
        return f"{access_key}.pdf"
    family = _FAMILIES[numbering(access_key).model]
    if file["kind"] == "event":
        return f"{access_key}_{file['event_type']}_{file['sequence']:02}-procEvento{family}.xml"
    return f"{access_key}-proc{family}.xml" if file["proves"] else f"{access_key}-{family.lower()}.xml"


def void_name(void: Mapping[str, Any]) -> str:
    """By state, issuer, model, series and numbers."""
    parts = void["state"], void["issuer_tax_id"], KINDS[void["kind"]].model, void["series"], void["first"], void["last"]
    return "_".join(str(part) for part in parts if part is not None) + "-procInutNFe.xml"
