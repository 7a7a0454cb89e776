from tests.fuzz import fuzz


async def test_every_fuzzed_request_ends_as_one_known_outcome_and_all_of_them_occur():
    assert set(await fuzz(3000)) == {"refusal", "quarantine", "test delivery", "fact", "notice", "dead letter"}
