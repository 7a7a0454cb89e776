import re
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest

import streams.web.console
from fiscalstream.action_requests import Refusal
from fiscalstream.lifecycle.facts import STEPS
from fiscalstream.models import ATTENTION_REASONS, FLAGS, STATUSES
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.tffiscal.values import Why
from streams.web.console.formats import remedy
from streams.web.console.language import LANGUAGES
from streams.web.console.timeline import Loss

each_language = pytest.mark.parametrize("texts", LANGUAGES.values(), ids=LANGUAGES)


def test_both_languages_have_every_text_with_the_same_placeholders():
    english, portuguese = (
        {name: {field for _, field, _, _ in Formatter().parse(text) if field} for name, text in texts.all.items()}
        for texts in LANGUAGES.values()
    )
    assert english == portuguese


def test_no_sentence_is_left_untranslated():
    english, portuguese = (texts.all for texts in LANGUAGES.values())
    assert [name for name, text in english.items() if " " in text and text == portuguese[name]] == []


@each_language
def test_every_text_that_a_template_names_exists(texts):
    source = "".join(path.read_text() for path in Path(streams.web.console.__file__).parent.glob("templates/*"))
    named = set(re.findall(r"""\bt\(["']([\w.]+)["'][,)]""", source))
    named |= {f"{name}.{form}" for name in re.findall(r't\.count\("([\w.]+)"', source) for form in ("one", "other")}
    assert len(named) > 50
    assert named - texts.all.keys() == set()


@each_language
@pytest.mark.parametrize(
    ("group", "codes", "parts"),
    [
        ("status", STATUSES, ["name", "help"]),
        ("status", set(STATUSES) - {"authorized", "merged"}, ["todo"]),
        ("flag", FLAGS, ["name", "help", "todo"]),
        ("why", ATTENTION_REASONS, ["name"]),
        ("why", set(ATTENTION_REASONS) - {"flagged"}, ["todo"]),
        ("status", {step.status for step in STEPS.values()}, ["said"]),
        ("loss", get_args(Loss), ["help"]),
        ("remedy", set(map(remedy, Why)), ["help"]),
        ("event", EVENT_TYPES, ["name"]),
        ("unreadable", list(Why), ["name"]),
    ],
)
def test_every_code_of_the_product_is_explained(texts, group, codes, parts):
    assert {f"{group}.{code}.{part}" for code in codes for part in parts} - texts.all.keys() == set()


@each_language
def test_every_refusal_of_an_action_is_explained(texts):
    assert {f"refusal.{code}" for code in get_args(Refusal)} - texts.all.keys() == set()


def test_a_code_of_a_later_release_is_its_own_name():
    assert [LANGUAGES["pt"].of("flag", "{new}", part) for part in ("name", "help")] == ["{new}", ""]


def test_counts_are_written_in_the_readers_way():
    assert LANGUAGES["pt"].count("month.missing", 1) == "Falta 1 número"
    assert LANGUAGES["pt"].count("month.missing", 12345) == "Faltam 12.345 números"
    assert LANGUAGES["en"].count("month.missing", 12345) == "12,345 numbers missing"
