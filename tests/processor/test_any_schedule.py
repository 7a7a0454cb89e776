"""Whatever the order of deliveries, the pace of partitions and the point of a crash."""

from random import Random

import pytest

from fiscalstream.tffiscal.routing import locate
from tests.rules.folding import folded
from tests.support.random_facts import random_facts
from tests.support.table import CrashError, Table

ARRIVAL = dict.fromkeys(("version", "updated_at", "status_since"))


@pytest.mark.parametrize("seed", range(12))
async def test_each_document_ends_as_the_fold_of_its_facts_and_no_version_is_rewritten(tmp_path, seed):
    chance, table = Random(seed), Table(tmp_path)
    documents = [random_facts(chance, "nfe" if n % 4 else None, name=f"D{n}", first_key=10 * n) for n in range(40)]
    deliveries = [one for facts in documents for one in facts for _ in range(chance.choice([1, 1, 2]))]
    chance.shuffle(deliveries)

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
