"""The signed part of an invented note, for each kind. It is about as large as a real one, but fits no schema."""

import zlib
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from fiscalstream.simulator import signing
from fiscalstream.simulator.signing import Signable
from fiscalstream.tffiscal import access_key
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.times import SAO_PAULO

BUYER = "Compradora de Exemplo"
_KINDS_BY_MODEL = {kind.model or "": kind.name for kind in KINDS.values()}
_ADDRESS = (
    "<xLgr>Rua de Exemplo</xLgr><nro>100</nro><xBairro>Centro</xBairro><cMun>3550308</cMun><xMun>São Paulo</xMun>"
    "<UF>SP</UF><CEP>01001000</CEP>"
)
_BUYER = f"<CPF>12345678909</CPF><xNome>{BUYER}</xNome>"
_ITEMS = 4


class Family(NamedTuple):
    """How a kind's elements are spelled."""

    name: str  # as in chNFe and procEventoNFe
    namespace: str
    version: str


_NFE = Family("NFe", "http://www.portalfiscal.inf.br/nfe", "4.00")
FAMILIES = {
    "nfe": _NFE,
    "nfce": _NFE,
    "cte": Family("CTe", "http://www.portalfiscal.inf.br/cte", "4.00"),
    "dce": Family("DCe", "http://www.portalfiscal.inf.br/dce", "1.00"),
    "nfse": Family("NFSe", "http://www.sped.fazenda.gov.br/nfse", "1.01"),
}


def kind_of(key: str) -> str:
    return _KINDS_BY_MODEL[access_key.numbering(key).model]


def total_of(key: str) -> str:
    """The total in a key's note, unless another was asked for."""
    cents = 500 + zlib.crc32(key.encode()) % (30_000 if kind_of(key) == "nfce" else 300_000)
    return f"{cents // 100}.{cents % 100:02}"


def local_time(moment: datetime) -> str:
    return moment.astimezone(SAO_PAULO).isoformat(timespec="seconds")


def contents(key: str, issued: datetime, total: str | None = None, test: bool = False, entry: bool = False) -> Signable:
    kind, (model, series, number) = kind_of(key), access_key.numbering(key)
    name, namespace, version = FAMILIES[kind]
    value, tax_id = Decimal(total or total_of(key)), access_key.issuer_and_month(key)[0]
    issuer = f"<emit><CNPJ>{tax_id}</CNPJ><xNome>Loja de Exemplo Ltda</xNome><enderEmit>{_ADDRESS}</enderEmit></emit>"
    when = f"<dhEmi>{local_time(issued)}</dhEmi><tpAmb>{2 if test else 1}</tpAmb>"
    if kind == "nfse":
        service = _service(number, issued, issuer, when, value)
        return Signable("infNFSe", namespace, f"NFS{key}", service, None, signing.NFSE)
    tag, number_tag, amounts = {
        "NFe": ("infNFe", "nNF", _goods),
        "CTe": ("infCte", "nCT", _freight),
        "DCe": ("infDCe", "nDC", _parcel),
    }[name]
    direction = f"<tpNF>{0 if entry else 1}</tpNF>" if name == "NFe" else ""
    content = (
        f"<ide><cUF>{key[:2]}</cUF><mod>{model}</mod><serie>{series}</serie><{number_tag}>{number}</{number_tag}>"
        f"{when}{direction}<tpEmis>{key[34]}</tpEmis><cDV>{key[43]}</cDV></ide>"
        f"{issuer}<dest>{_BUYER}<enderDest>{_ADDRESS}</enderDest></dest>{amounts(value)}"
    )
    return Signable(tag, namespace, name + key, content, version)


def _share(value: Decimal, percent: str) -> str:
    return f"{value * Decimal(percent) / 100:.2f}"


def _goods(total: Decimal) -> str:
    each = round(total / _ITEMS, 2)
    prices = [*[each] * (_ITEMS - 1), total - each * (_ITEMS - 1)]
    items = "".join(
        f'<det nItem="{n}"><prod><cProd>{n:06}</cProd><cEAN>SEM GTIN</cEAN><xProd>Produto de exemplo {n}</xProd>'
        f"<NCM>21069090</NCM><CFOP>5102</CFOP><uCom>UN</uCom><qCom>1.0000</qCom><vUnCom>{price}</vUnCom>"
        f"<vProd>{price}</vProd><cEANTrib>SEM GTIN</cEANTrib><uTrib>UN</uTrib><qTrib>1.0000</qTrib>"
        f"<vUnTrib>{price}</vUnTrib><indTot>1</indTot></prod><imposto><ICMS><ICMS00><orig>0</orig><CST>00</CST>"
        f"<modBC>3</modBC><vBC>{price}</vBC><pICMS>18.00</pICMS><vICMS>{_share(price, '18')}</vICMS></ICMS00></ICMS>"
        f"<PIS><PISAliq><CST>01</CST><vBC>{price}</vBC><pPIS>0.65</pPIS><vPIS>{_share(price, '0.65')}</vPIS></PISAliq>"
        f"</PIS><COFINS><COFINSAliq><CST>01</CST><vBC>{price}</vBC><pCOFINS>3.00</pCOFINS>"
        f"<vCOFINS>{_share(price, '3')}</vCOFINS></COFINSAliq></COFINS></imposto></det>"
        for n, price in enumerate(prices, 1)
    )
    return (
        f"{items}<total><ICMSTot><vBC>{total}</vBC><vICMS>{_share(total, '18')}</vICMS><vProd>{total}</vProd>"
        f"<vPIS>{_share(total, '0.65')}</vPIS><vCOFINS>{_share(total, '3')}</vCOFINS><vNF>{total}</vNF></ICMSTot>"
        f"<IBSCBSTot><gIBS><vIBS>{_share(total, '0.1')}</vIBS></gIBS><gCBS><vCBS>{_share(total, '0.9')}</vCBS></gCBS>"
        f"</IBSCBSTot></total><transp><modFrete>9</modFrete></transp><pag><detPag><tPag>17</tPag><vPag>{total}</vPag>"
        "</detPag></pag>"
    )


def _freight(total: Decimal) -> str:
    carried = f"35261299888777000100550010000000011{0:08}"
    return (
        f"<vPrest><vTPrest>{total}</vTPrest><vRec>{total}</vRec></vPrest><imp><ICMS><ICMS00><CST>00</CST>"
        f"<vBC>{total}</vBC><pICMS>12.00</pICMS><vICMS>{_share(total, '12')}</vICMS></ICMS00></ICMS></imp><infCTeNorm>"
        f"<infDoc><infNFe><chave>{carried}{access_key.check_digit(carried)}</chave></infNFe></infDoc></infCTeNorm>"
    )


def _parcel(total: Decimal) -> str:
    return (
        f'<det nItem="1"><prod><xProd>Encomenda de exemplo</xProd><qCom>1</qCom><vProd>{total}</vProd></prod></det>'
        f"<total><vDC>{total}</vDC></total>"
    )


def _service(number: str, issued: datetime, issuer: str, when: str, total: Decimal) -> str:
    return (
        f"<nNFSe>{number}</nNFSe><cStat>100</cStat><dhProc>{local_time(issued)}</dhProc>{issuer}"
        f"<valores><vBC>{total}</vBC><vISSQN>{_share(total, '5')}</vISSQN><vLiq>{total}</vLiq></valores>"
        f'<DPS versao="1.01"><infDPS>{when}<serie>1</serie><nDPS>{number}</nDPS><toma>{_BUYER}</toma>'
        "<serv><cServ><xDescServ>Serviço de exemplo</xDescServ></cServ></serv>"
        f"<valores><vServPrest><vServ>{total}</vServ></vServPrest></valores></infDPS></DPS>"
    )
