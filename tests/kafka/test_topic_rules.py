from pathlib import Path
from random import Random

import pytest
from aiokafka.partitioner import murmur2

from fiscalstream.kafka.acls import Role, topic_grants
from fiscalstream.kafka.topics import Existing, Topics, partition_for, without_refused

TOPICS = Topics.under("<prefix>")


def faults(topic, replicas=3, **changes):
    return list(TOPICS.faults(topic, Existing(12, replicas, TOPICS.config(topic, replicas) | changes), 12))


def test_a_key_goes_where_the_java_client_would_put_it():
    chance = Random(1)
    for length in range(300):
        key, partitions = chance.randbytes(length), chance.randint(1, 1024)
        assert partition_for(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions


@pytest.mark.parametrize(("replicas", "in_sync"), [(1, "1"), (2, "1"), (3, "2"), (5, "2")])
def test_topics_as_we_create_them_pass_our_own_check(replicas, in_sync):
    assert [faults(topic, replicas) for topic in TOPICS] == [[]] * len(TOPICS)
    assert {TOPICS.config(topic, replicas)["min.insync.replicas"] for topic in TOPICS} == {in_sync}


def test_three_replicas_of_which_one_may_confirm_alone_are_refused():
    (fault,) = faults(TOPICS.deliveries, **{"min.insync.replicas": "1"})
    assert fault.endswith("set its min.insync.replicas=2")


def test_a_broker_need_not_report_the_settings_that_it_does_not_have():
    config = TOPICS.config(TOPICS.deliveries, 3)
    del config["min.insync.replicas"], config["unclean.leader.election.enable"]
    assert list(TOPICS.faults(TOPICS.deliveries, Existing(12, 3, config), 12)) == []


def test_a_refusal_costs_the_settings_that_it_names_or_else_all_but_the_retention():
    config = TOPICS.config(TOPICS.deliveries, 3)
    assert config.keys() - without_refused(config, "min.insync.replicas is fixed").keys() == {"min.insync.replicas"}
    assert without_refused(config, "not on this plan") == {"retention.ms": "-1"}
    assert without_refused(config, "retention.ms is at most a week") == config


def test_compaction_passes_only_where_it_drops_nothing_but_repeats():
    compacted = {"cleanup.policy": "compact", "retention.ms": "604800000"}
    assert [topic for topic in TOPICS if not faults(topic, **compacted)] == [TOPICS.notices, TOPICS.installation]
    assert faults(TOPICS.notices, **compacted | {"cleanup.policy": "compact,delete"})


def test_the_manual_has_the_acls_and_the_settings_of_the_code():
    manual = (Path(__file__).parents[2] / "docs" / "kafka.md").read_text()
    roles = [role for role in Role if role not in (Role.BACKUP, Role.RESTORE)]  # those two have a page of their own
    for topic in TOPICS:
        allowed = [[g.operation for g in topic_grants(role, TOPICS) if g.name == topic] for role in roles]
        cells = [", ".join(name for name in names if "Describe" not in name) or "none" for names in allowed]
        assert f"| `{topic}` | {' | '.join(cells)} |" in manual
    for name, value in TOPICS.config(TOPICS.deliveries, 3).items():
        assert f"| `{name}` | `{value}`" in manual
