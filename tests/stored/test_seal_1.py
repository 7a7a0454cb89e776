import json
from pathlib import Path

from fiscalstream.delivery import Delivery
from fiscalstream.settings import AppSettings
from ingress.verify import Credentials


def test_a_seal_of_format_1_verifies_its_masked_delivery():
    fields = json.loads((Path(__file__).parent / "seal-1" / "delivery.json").read_text())
    kept = Delivery(**fields | {"body": fields["body"].encode()})
    assert Credentials(AppSettings(secret="secret", token="token")).verified(kept) == kept._replace(signature="")
