from tests.fuzz.seeds import write_seeds
from tests.fuzz.trial import cases, trial


def test_damaged_files_give_a_result_or_one_of_our_errors(tmp_path):
    outcomes = {trial(*case) for case in cases(write_seeds(tmp_path), range(600))}
    assert outcomes >= {"ok", "nonfinite", "corrupt", "truncated"}
