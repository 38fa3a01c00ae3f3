"""Opening, sessions, overlays and closing."""

import shutil

import numpy as np
import pytest
import unladen
from support import DIGITS, TESTS, assert_same, corpus_module, read_list

PROGRAM, DATA = DIGITS / "digits.pte", DIGITS / "digits.ptd"


def test_files_are_paths_or_bytes(digits, seven):
    expected = digits.run(seven)
    assert expected[1].tolist() == [7]
    assert_same(unladen.Module(PROGRAM.read_bytes(), bytearray(DATA.read_bytes())).run(seven), expected)
    assert_same(unladen.Module(str(PROGRAM), data=iter([str(DATA)]), mmap=False).run(seven), expected)


def test_each_failure_has_its_exception(digits, seven):
    damaged = bytearray(PROGRAM.read_bytes())[:100]
    for exception, words, attempt in [
        (unladen.FileError, "nowhere.pte", lambda: unladen.Module("nowhere.pte")),
        (unladen.MalformedError, "bytes in memory", lambda: unladen.Module(damaged)),
        (unladen.MissingError, "head.weight", lambda: unladen.Module(PROGRAM).run(seven)),
        (unladen.DataMismatchError, "seven", lambda: digits.with_overlay(DIGITS / "seven.safetensors")),
        (unladen.LimitError, "arena_bytes", lambda: unladen.Module(PROGRAM, DATA, limits={"arena_bytes": 9}).method()),
        (unladen.UsageError, 'no limit "arena"', lambda: unladen.Module(PROGRAM, limits={"arena": 9})),
        (unladen.UsageError, "at least 1", lambda: unladen.Module(PROGRAM, threads=0)),
        (unladen.UsageError, 'no method "encode"', lambda: digits.method("encode")),
        (unladen.UsageError, "in a session", lambda: corpus_module("flow/kv_cache").run([[0] * 5], [0])),
        (TypeError, "int", lambda: unladen.Module(3)),
        (TypeError, "int", lambda: unladen.Module(PROGRAM, [3])),
    ]:
        with pytest.raises(exception, match=words):
            attempt()


def test_a_file_that_is_cut_while_mapped_is_noticed(seven):
    shutil.copy(DATA, "own.ptd")
    mapped, read = (unladen.Module(PROGRAM, "own.ptd", mmap=mmap) for mmap in (True, False))
    expected = mapped.run(seven)
    open("own.ptd", "wb").close()
    with pytest.raises(unladen.FileChangedError):
        mapped.run(seven)
    assert_same(read.run(seven), expected)


def test_an_overlay_leaves_the_module_as_it_was(digits, seven):
    retrained = DIGITS / "retrained.safetensors"
    before = digits.run(seven)
    after = digits.with_overlay(retrained).run(seven)
    assert_same(after, unladen.Module(PROGRAM, retrained).run(seven))
    assert not np.array_equal(before[0], after[0])
    assert_same(digits.run(seven), before)

    session = digits.session()
    assert_same(session.run("forward", seven), before)
    session.rebind(digits.with_overlay(retrained.read_bytes()))
    assert_same(session.run("forward", seven), after)
    with pytest.raises(unladen.DataMismatchError):
        session.rebind(unladen.Module(PROGRAM, DATA))


def test_constant_methods_give_pythons_own_values():
    module = corpus_module("flow/constant_methods")
    assert module.methods[:2] == ["forward", "get_context"]
    values = [module.method(name).run()[0] for name in ("get_context", "get_temperature", "use_cache")]
    assert repr(values) == "[128, 0.7, True]"


def test_state_moves_between_sessions(exported):
    folder = TESTS / "sources/state"
    module = exported(folder / "model.pt2")
    first, second = (read_list(folder / f"in{number}.safetensors") for number in range(2))
    assert module.method().keeps_state
    session, other = module.session(), module.session()
    at_first = session.run("forward", *first)
    state = session.state()
    expected = session.run("forward", *second)

    with pytest.raises(unladen.InvalidInputError, match=r'"total" is f32\[3\], not f32\[2\]'):
        other.set_state(dict(reversed(state.items())) | {"total": [1, 2]})
    with pytest.raises(unladen.InvalidInputError, match="totl"):
        other.set_state(state | {"totl": [1, 2, 3]})
    assert_same(other.run("forward", *first), at_first)
    other.reset()
    other.set_state(state)
    assert_same(other.run("forward", *second), expected)
    other.reset()
    assert_same(other.run("forward", *first), at_first)


def test_what_a_module_made_outlives_its_closing(digits, seven):
    with digits:
        method, session = digits.method(), digits.session()
    with pytest.raises(unladen.UsageError, match="module is closed"):
        digits.run(seven)
    with session:
        assert_same(session.run("forward", seven), method.run(seven))
    with pytest.raises(unladen.UsageError, match="session is closed"):
        session.run("forward", seven)
    session.close()
