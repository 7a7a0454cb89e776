"""Whatever the order of deliveries, the pace of partitions and the point of a crash."""

from random import Random

import pytest

from fiscalstream.filters import BookFilters, DocumentFilters
from fiscalstream.tffiscal.routing import locate
from streams.queries import books
from tests.rules.folding import folded
from tests.support import files
from tests.support.build import ISSUER, at, key
from tests.support.random_facts import RUNS, random_facts, with_files
from tests.support.seeds import seeds
from tests.support.table import CrashError, Table

ARRIVAL = dict.fromkeys(("version", "updated_at", "status_since"))


@pytest.mark.parametrize("seed", seeds(12))
async def test_each_document_ends_as_the_fold_of_its_facts_and_no_version_is_rewritten(tmp_path, seed):
    chance, table = Random(seed), Table(tmp_path)
    documents = [random_facts(chance, "nfe" if n % 4 else None, name=f"D{n}", first_key=10 * n) for n in range(40)]
    deliveries = [one for facts in documents for one in facts for _ in range(chance.choice([1, 1, 2]))]
    await play_in_any_way(chance, table, deliveries)

    versions = table.versions()
    assert table.starts > 2
    assert table.reasons() == []
    for facts in documents:
        expected = folded(facts)
        assert versions[expected["subject"]][-1] | ARRIVAL == expected
        assert table.document(expected["subject"]) == versions[expected["subject"]][-1]
    for subject, published in versions.items():
        assert "merged" not in [document["status"] for document in published[:-1]], subject
    keyed = {locate(one).key for facts in documents for one in facts if locate(one).becomes == "keyed"}
    assert any(versions[subject][-1]["status"] == "merged" for subject in keyed if subject in versions)


@pytest.mark.parametrize("seed", seeds(4))
async def test_files_and_undone_imports_end_as_if_only_what_stands_had_come(tmp_path, seed):
    chance, table, plain = Random(seed), Table(tmp_path / "any"), Table(tmp_path / "plain", partitions=1)
    issuers = [ISSUER, ISSUER, *(f"{n:014}" for n in range(1, 12))]
    documents = [
        with_files(chance, random_facts(chance, name=f"D{n}", first_key=400 * n + 1, issuer=chance.choice(issuers)))
        for n in range(24)
    ]
    deliveries = [one for facts in documents for one in facts]
    for n in range(12):  # notes and voided ranges of no document, some of which have an issuer that is ours
        issuer, first = chance.choice(issuers), chance.randrange(1, 9000)
        deliveries.append(files.note(chance.choice(RUNS), key(400 * n + 9, "nfce", issuer)))
        deliveries.append(files.void(chance.choice(RUNS), first, first + 500, issuer_tax_id=issuer))
    deliveries += [chance.choice(RUNS).issuer(issuer) for issuer in chance.sample(issuers, 3)]
    # This undoes the first run of `a`, and not its second.
    undone = {("batch:a", at(17)), ("batch:c", at(21))}
    undoing = [files.batch("a", 20).undone(), files.batch("c", 22).undone()]
    chance.shuffle(deliveries)
    await plain.run(*(one for one in deliveries if (one.delivery_id, one.received_at) not in undone))

    if seed % 2:  # late, so that most of it has taken effect
        await play_in_any_way(chance, table, deliveries[30:])
    await play_in_any_way(chance, table, (deliveries[:30] if seed % 2 else deliveries) + deliveries[:20] + undoing)

    assert table.starts > 2
    assert table.reasons() == []
    found, expected = await answers(table), await answers(plain)
    for name in expected:
        assert found[name] == expected[name], name
    keys = [one["access_key"] for one in found["documents"].values() if one["issuer_tax_id"] and one["access_key"]]
    assert len(keys) == len(set(keys)), "one key has two documents"
    published = table.versions()
    assert all(table.document(subject) == versions[-1] for subject, versions in published.items())
    if seed % 2:
        assert {"merged", "withdrawn"} <= {versions[-1]["status"] for versions in published.values()}


async def answers(table):
    queries, documents = table.queries, await table.listed("documents", DocumentFilters)
    return {
        "documents": {one["subject"]: one | ARRIVAL for one in documents},
        "books": (await books.summaries(queries.router, "2026-12", BookFilters())).items,
        "attention": await queries.attention_counts(),
        "issuers": await queries.own_issuers("shop"),
        "counts": (await queries.feed())["documents"],
    }


async def play_in_any_way(chance, table, deliveries):
    deliveries = chance.sample(deliveries, len(deliveries))
    while deliveries or table.waiting():
        table.clock += chance.randint(-5, 20)
        table.put(*(deliveries.pop() for _ in range(min(len(deliveries), chance.randint(1, 6)))))
        if deliveries and table.sends_left is None:
            table.sends_left = chance.randrange(150)
        partition, batch = chance.choice(list(table.waiting().items()))
        try:
            await table.pipeline.handle({partition: batch[: chance.randint(1, 12)]})
        except CrashError:
            table.start()
        if chance.random() < 0.3:
            table.commit()
    table.sends_left = None
