"""Facts drawn from few keys, times and values, so that ties and contradictions are common."""

from fiscalstream.lifecycle.facts import STEPS
from fiscalstream.tffiscal.catalogue import KINDS
from tests.support.build import at, cancellation, key, result, verdict

_REASONS = [
    None,
    "",
    "204 - a",
    "539 - b",
    "573 - c",
    "E0822 - d",
    "E0840 - e",
    "E0014 - f",
    "302 - Uso Denegado",
    "no code",
]


def random_facts(chance, kind=None, *, by_key=True, name="D1", first_key=1):
    """Deliveries of one document, with distinct event ids."""
    kind, pick = kind or chance.choice([*KINDS, "nfe"]), chance.choice
    keys = [key(first_key + n, kind) for n in range(chance.randint(1, 3))]
    is_key_only = kind == "nfe" and by_key and chance.random() < 0.15

    def time():
        return pick([None, at(9), at(10), at(11), "2026-12-10T07:00:00.5-03:00"])

    deliveries = []
    for number in chance.sample(range(1, 30), chance.randint(1, 7)):
        event_id = pick([number, f"x{number}"])
        if is_key_only or (deliveries and kind == "nfe" and by_key and chance.random() < 0.4):
            of = keys[0] if is_key_only else pick(keys)
            event_id = f"{name}-{event_id}"
            outcome, status = (
                pick(["VALIDATED", "REJECTED", "VALIDATION_ERROR"]),
                pick([None, "Autorizada", "Cancelada", "Denegada", "NaoEncontrada"]),
            )
            options = [cancellation(event_id, of, time(), protocolo=pick([None, "1", "2"]))]
            one = pick(options + [verdict(event_id, of, outcome, time(), status=status)] * 3)
        else:
            one = result(
                event_id,
                pick([*STEPS, "negada", "contingenciapendente"]),
                kind,
                name,
                ChaveAcesso=pick([*keys, *keys, None, "3526...", "4126..."]),
                MotivoStatus=pick(_REASONS),
                Numero=pick([None, "1", 2]),
                NumeroProtocolo=pick(["", "100", "199"]),
                DataEmissao=time(),
                DataAutorizacao=time(),
                AtualizadoEm=time(),
            )
        deliveries.append(one._replace(origin=pick(["webhook", "import"])))
    return deliveries
