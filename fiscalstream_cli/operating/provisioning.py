"""What a Kafka administrator must create and allow, as data and as commands."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from fiscalstream.errors import BadRequestError, FiscalstreamError, NeedsOperatorError
from fiscalstream.kafka.acls import Role, grants
from fiscalstream.kafka.installation import replicas_to_be
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import Settings
from fiscalstream_cli.operating.inspection import Inspection, inspect_topics
from fiscalstream_cli.output import plain, print_json


def principals_of(given: list[str], prefix: str) -> dict[Role, str]:
    principals = {role: f"User:{prefix}-{role}" for role in Role}
    for entry in given:
        role, _, principal = entry.partition("=")
        if role not in principals or ":" not in principal or not principal.isprintable():
            raise BadRequestError(
                f"--principal {plain(entry)} cannot be used: write ROLE=User:NAME, with one of {', '.join(Role)}"
            )
        principals[Role(role)] = principal
    return principals


async def report(settings: Settings, principals: Mapping[Role, str], group: str, *, check: bool, as_json: bool) -> None:
    """Prints the plan whatever becomes of the check, and then raises if that failed or found a fault."""
    if not group or not group.isprintable() or group == settings.topic_prefix:
        raise BadRequestError("--group is empty, unprintable or the workers' own: name it after your system")
    found, failure = None, None
    try:
        found = await inspect_topics(settings) if check else None
    except FiscalstreamError as error:
        failure = error
    plan = _plan(settings, principals, group, found)
    if as_json:
        print_json(plan | {"checked": found is not None, "faults": found.faults if found else []})
    else:
        print("\n".join(_commands(settings, plan)), flush=True)
    if failure:
        raise type(failure)(f"the topics were not checked, since {failure}")
    if found:
        _conclude(Topics.under(settings.topic_prefix), found)


def _plan(settings: Settings, principals: Mapping[Role, str], group: str, found: Inspection | None) -> dict[str, Any]:
    topics = Topics.under(settings.topic_prefix)
    replicas = replicas_to_be(settings, found.brokers if found else 3)
    return {
        "topics": [
            {
                "name": name,
                "partitions": topics.partitions_needed(name, found.partitions if found else settings.partitions),
                "replication_factor": replicas,
                "config": topics.config(name, replicas),
                "exists": name in found.existing if found else None,
            }
            for name in topics
        ],
        "acls": [
            {"role": role, "principal": principal, **grant._asdict()}
            for role, principal in principals.items()
            for grant in grants(role, settings.topic_prefix, group)
        ],
    }


def _commands(settings: Settings, plan: dict[str, Any]) -> Iterator[str]:
    server = ["--bootstrap-server", settings.kafka_bootstrap]
    if settings.kafka_security_protocol != "PLAINTEXT":
        server += ["--command-config", "admin.properties"]
        yield "# admin.properties holds the security settings of the administrator."
    yield "# Topics"
    for topic in plan["topics"]:
        shape = ["--partitions", str(topic["partitions"]), "--replication-factor", str(topic["replication_factor"])]
        config = [word for pair in topic["config"].items() for word in ("--config", "=".join(pair))]
        yield shlex.join(
            ["kafka-topics.sh", *server, "--create", "--if-not-exists", "--topic", topic["name"], *shape, *config]
        )
    for role in Role:
        yield f"\n# ACLs of the {role}"
        resources: dict[tuple[str, str], list[str]] = defaultdict(list)
        for acl in plan["acls"]:
            if acl["role"] == role:
                resources[acl["principal"], acl["operation"]] += [f"--{acl['resource']}", acl["name"]]
        for (principal, operation), names in resources.items():
            allow = ["--add", "--allow-principal", principal, "--operation", operation]
            yield shlex.join(["kafka-acls.sh", *server, *allow, *names])


def _conclude(topics: Topics, found: Inspection) -> None:
    if found.faults:
        print(*map(plain, found.faults), sep="\n", file=sys.stderr)
        raise NeedsOperatorError("these topics have lost data, or would: fix what is listed above")
    verdict = f"{len(found.existing)} of the {len(topics)} topics exist"
    verdict += ", and none would lose data." if found.existing else "."
    if missing := [name for name in topics if name not in found.existing]:
        verdict += f" The first service to start creates {', '.join(missing)}, if Kafka lets it."
    print(verdict, file=sys.stderr)
