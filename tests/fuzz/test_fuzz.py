from tests.fuzz.seeds import write_seeds
from tests.fuzz.trial import cases, trial

ONCE_FAILED = (11698, 31702, 33864, 51017, 75820, 83593)


def test_damaged_files_give_a_result_or_one_of_our_errors(tmp_path):
    numbers = [*range(600), *ONCE_FAILED]
    outcomes = {trial(*case) for case in cases(write_seeds(tmp_path), numbers)}
    assert outcomes >= {"ok", "nonfinite", "corrupt", "truncated"}
