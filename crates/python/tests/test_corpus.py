"""Every program that ExecuTorch wrote for the corpus gives its outputs through the binding."""

import json

import numpy as np
import pytest
import unladen
from support import TESTS, corpus_module, read_list

CORPUS = TESTS / "corpus"
CASES = sorted(path.parent.relative_to(CORPUS).as_posix() for path in CORPUS.rglob("case.json"))


def assert_close(found, expected, case):
    if isinstance(found, unladen.Tensor):
        assert found.dtype == expected.dtype.name
        expected = expected.astype(np.float32)
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.kind in "fc":
        wide = np.complex128 if found.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(found.astype(wide), expected.astype(wide), case["rtol"], case["atol"])
    else:
        np.testing.assert_array_equal(found, expected)


def run_case(name, case):
    module = corpus_module(name)
    for run in case["runs"]:
        session = module.session()
        for call in run["calls"]:
            outputs = session.run(run["method"], *read_list(CORPUS / name / call["input"]))
            if "refuse" in case:
                continue
            for found, expected in zip(outputs, read_list(CORPUS / name / call["output"]), strict=True):
                assert_close(found, expected, case)


def test_the_corpus_is_found():
    assert len(CASES) > 200


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = json.loads((CORPUS / name / "case.json").read_text())
    if "refuse" not in case:
        return run_case(name, case)
    with pytest.raises(unladen.Error) as refusal:
        run_case(name, case)
    assert all(word in str(refusal.value) for word in case["refuse"])
