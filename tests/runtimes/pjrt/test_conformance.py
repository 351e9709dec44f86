from tests.support.stablehlo_cases import verdicts_of


def test_every_program_is_right_or_refused_by_name(blocking, runtime, shared_data):
    verdicts = verdicts_of(blocking, runtime, shared_data)
    assert {name: found for name, found in verdicts.items() if found != "right"} == {}
