"""Facts drawn from few keys, times and values, so that ties and contradictions are common."""

from fiscalstream import subjects
from fiscalstream.lifecycle.facts import STEPS
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.tffiscal.reader import stored_fact
from fiscalstream.tffiscal.routing import key_for
from tests.support import files
from tests.support.build import ISSUER, at, cancellation, key, result, verdict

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
_LINKS = ["https://files.example/a", "https://files.example/b", "https://files.example/c"]
RUNS = [files.batch(name, hour) for name, hour in (("a", 17), ("b", 19), ("a", 21), ("c", 21))]


def random_facts(chance, kind=None, *, by_key=True, name="D1", first_key=1, issuer=ISSUER):
    """Deliveries of one document, with distinct event ids."""
    kind, pick = kind or chance.choice([*KINDS, "nfe"]), chance.choice
    keys = [key(first_key + n, kind, issuer) for n in range(chance.randint(1, 3))]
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
                "7001" if issuer == ISSUER else issuer,
                ChaveAcesso=pick([*keys, *keys, None, "3526...", "4126..."]),
                MotivoStatus=pick(_REASONS),
                Numero=pick([None, "1", 2]),
                NumeroProtocolo=pick(["", "100", "199"]),
                DataEmissao=time(),
                DataAutorizacao=time(),
                AtualizadoEm=time(),
                LinkXml=pick([None, *_LINKS]),
            )
        deliveries.append(one._replace(origin=pick(["webhook", "import"])))
    return deliveries


def with_files(chance, deliveries):
    """One document's deliveries with its imports put in batches, and with reports of files for its keys."""
    pick, names = chance.choice, [key_for(one) for one in deliveries]
    subject = max(names, key=lambda name: name.count("/"))
    kind, keys = subjects.split(subject)[1], sorted({stored_fact(one).key for one in deliveries} - {None})
    runs = [[one] if one.origin == "webhook" else [pick(RUNS).including(one) for _ in "12"] for one in deliveries]
    found = [one for repeats in runs for one in repeats[: pick([1, 2])]]
    for _ in range(chance.randint(1, 6) if keys else 0):
        of, content, run = pick(keys), pick("xyz"), pick(RUNS)
        about = {"is_test": chance.random() < 0.15, "signature": pick(["intact", "broken", "unsigned"])}
        status, total = pick(["authorized", "authorized", "denied", "canceled"]), pick(["1.00", "2.00"])
        options = [
            files.note(run, of, content, status=status, total=total, **about),
            files.event(run, of, pick(["canceled", "corrected", "substituted"]), content, **about),
        ]
        if subject.count("/") == 3:
            link = files.link(subject, of, pick(_LINKS), pick(["xml", "pdf"]), pick(["authorized", "canceled"]))
            options += [
                files.held(link, content, status=pick([None, status]), total=total, **about),
                files.refused(link, pick(["forbidden", "unreachable"]), is_final=pick([True, False])),
            ]
        one = pick(options)
        if one.event_id not in [other.event_id for other in found] or one.delivery_id:
            found.append(one if one.delivery_id else one._replace(received_at=at(pick([18, 19, 20]))))
    assert all(subjects.split(key_for(one))[1] == kind for one in found)
    return found
