"""An installation of format 2 opens whole, with its store or from its topics alone."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.stored.test_format_1 import holds, load_topics
from tests.support.build import result


@pytest.mark.parametrize("has_store", [True, False])
async def test_format_2_opens_whole_and_goes_on(stack, has_store):
    with zipfile.ZipFile(Path(__file__).with_name("format-2") / "installation.zip") as archive:
        archive.extractall(old := stack.root / "old")
    stored, commits, answers = (json.loads((old / f"{n}.json").read_text()) for n in ("topics", "commits", "answers"))
    await load_topics(stack, stored, [(offset, metadata.replace("<id>", "")) for offset, metadata in commits])
    published = await stack.documents()
    if has_store:
        shutil.copytree(old / "worker", stack.root / "worker0")
    stack.worker = stack.launch("worker")
    await stack.ready(stack.worker)
    assert not (stack.worker.directory / "store.set-aside").exists()
    for path, items in answers.items():
        assert holds(await stack.listing(path), items), path
    dated = [one for one in await stack.listing("/v1/documents") if one["issued_at"]]
    assert await stack.listing("/v1/documents?issued_from=2000-01-01") == dated != []

    await stack.publish(result(7, "Cancelada", "cte", "LATE"), result(13, "Substituida", "cte", "LATE"))
    await stack.settle()
    changed = {subject: d["version"] for subject, d in (await stack.documents()).items() if d != published[subject]}
    assert changed == {"shop/cte/7001/LATE": 2}
