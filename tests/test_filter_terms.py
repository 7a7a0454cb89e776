import pytest

from streams.store import terms

STORED = (
    "app kind company_id issuer_tax_id status clearance month series id number access_key dps_id flag "
    "event_type document_id"
)


@pytest.mark.parametrize(("name", "letter"), list(zip(STORED.split(), "ghijklmnopqrstu", strict=True)))
def test_a_filter_keeps_the_letter_that_stores_hold(name, letter):
    assert terms.query({name: "A"}) == f"({letter}41)"
