"""Whether a request comes from TF Fiscal."""

import hmac
from collections.abc import Mapping
from enum import Enum

from pydantic import SecretStr

from fiscalstream.delivery import Delivery
from fiscalstream.settings import AppSettings
from fiscalstream.tffiscal import signature
from fiscalstream.tffiscal.masking import masked


class AuthFailure(Enum):
    """Why a request is not taken as authentic. The value tells an operator where to look."""

    TOKEN = "its token is wrong or missing: register the URL at TF Fiscal again, with the app's TOKEN"
    SIGNATURE = "its signature is wrong or missing: compare the app's SECRET with its app_secret"
    CLOCK = "its timestamp is over 300 s from now: check this machine's clock"


class Credentials:
    """One app's secrets and tokens, current and previous."""

    def __init__(self, app: AppSettings) -> None:
        self._secrets = _revealed(app.secret, app.previous_secret)
        self._tokens = _revealed(app.token, app.previous_token) if app.token else []

    def signed(self, delivery: Delivery) -> bool:
        return signature.is_signed(self._secrets, delivery.timestamp, delivery.body, delivery.signature)

    def masked_for_quarantine(self, delivery: Delivery) -> Delivery:
        """Masks the delivery so that `verified` gives the same verdict on it as on the original.

        For a delivery that has a valid signature or the token. The secret that verifies it signs the masked body.
        """
        if (kept := masked(delivery)) == delivery:
            return delivery
        for secret in self._secrets:
            if signature.is_signed([secret], delivery.timestamp, delivery.body, delivery.signature):
                return kept._replace(signature=signature.sign(secret, kept.timestamp, kept.body))
        from ingress import sealing  # only when needed, since its cipher takes 7 MiB

        return kept._replace(signature=sealing.seal(self._tokens[0], delivery))

    def verified(self, quarantined: Delivery) -> Delivery | None:
        """What to release, or None if no secret verifies it.

        A seal's own body is masked again, since whoever holds the token could put a true seal beside another body.
        """
        from ingress import sealing

        if original := sealing.unsealed(self._tokens, quarantined):
            return masked(original) if self.signed(original) else None
        return quarantined if self.signed(quarantined) else None

    def auth_failure(self, delivery: Delivery, headers: Mapping[str, str], now: float) -> AuthFailure | None:
        if self._tokens and not self.token_matches(headers):
            return AuthFailure.TOKEN
        if delivery.event_type == signature.VERIFY_EVENT and not delivery.signature:
            return None  # the vendor does not say whether its test delivery is signed
        if not self.signed(delivery):
            return AuthFailure.SIGNATURE
        return None if signature.is_fresh(delivery.timestamp, now) else AuthFailure.CLOCK

    def token_matches(self, headers: Mapping[str, str]) -> bool:
        """False where the app has no token."""
        given = [headers.get(name, "").encode(errors="surrogateescape") for name in signature.TOKENS]
        return any(hmac.compare_digest(token, candidate) for candidate in given for token in self._tokens)


def _revealed(*secrets: SecretStr | None) -> list[bytes]:
    return [secret.get_secret_value().encode() for secret in secrets if secret]
