"""What goes into a call, and what comes out."""

import gc
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import unladen
from support import TESTS, Lender, OldLender, assert_same, corpus_module, read_list

IMAGES = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(IMAGES),
        IMAGES.swapaxes(2, 3),
        IMAGES[::-1, :, :, ::-1],
        IMAGES[::2],
        np.repeat(IMAGES, 2, axis=3)[..., 1::2],
        np.broadcast_to(IMAGES[:1, :, :1], IMAGES.shape),
        np.frombuffer(IMAGES.tobytes(), np.float32).reshape(IMAGES.shape),
        IMAGES.astype(">f4"),
        misaligned(IMAGES),
        in_records(IMAGES),
    ],
)
def test_any_layout_gives_what_a_plain_copy_does(digits, array):
    assert_same(digits.run(array), digits.run(np.array(array, np.float32, order="C")))


@pytest.mark.parametrize("wrap", [Lender, OldLender, memoryview, np.ndarray.tolist])
def test_other_kinds_of_array_are_taken(digits, wrap):
    assert_same(digits.run(wrap(IMAGES)), digits.run(IMAGES))


def test_an_input_is_neither_copied_by_numpy_nor_kept(digits):
    images = np.zeros((16, 1, 8, 8), np.float32)
    digits.run(images)
    references = sys.getrefcount(images)
    tracemalloc.start()
    digits.run(images)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes
    assert sys.getrefcount(images) == references


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (IMAGES.astype(np.float64), r"expected f32.*but got f64\[3, 1, 8, 8\]"),
        (IMAGES[0], r"but got f32\[1, 8, 8\]"),
        (np.zeros((513, 1, 8, 8), np.float32), "at most 512"),
        (np.zeros((1,) * 17, np.float32), "input 0"),
        (np.zeros(3, "datetime64[s]"), "input 0"),
        (np.zeros(3, ml_dtypes.int4), "int4"),
        ({"pixels": IMAGES}, "it is dict"),
        ([[1.0], [2.0, 3.0]], "input 0"),
        (["a"], "other than numbers"),
        (None, "expected f32"),
    ],
)
def test_an_input_that_does_not_fit_is_named(digits, value, words):
    with pytest.raises(unladen.InvalidInputError, match=words):
        digits.run(value)


def test_lists_never_lose_a_fraction():
    session = corpus_module("flow/kv_cache").session()
    session.run("forward", [[1, 2, 3, 4, 5]], [0])
    with pytest.raises(unladen.InvalidInputError, match="but got f64"):
        session.run("forward", [[1, 2, 3, 4, 5]], [0.5])
    with pytest.raises(unladen.InvalidInputError, match="does not fit in int64"):
        session.run("forward", [[1, 2, 3, 4, 5]], [2**63])


def test_inputs_go_by_position_or_by_name(exported):
    module = exported(TESTS / "sources/signature/model.pt2")
    x, bias = np.float32([1, 2, 3]), np.float32([4, 5, 6])
    outputs = module.run(x, 2, 0.5, bias)
    assert_same(module.run(x, extra_bias=bias, shift=0.5, times=2), outputs)
    assert type(outputs[-1]) is int
    for inputs, named, words in [
        ((x, 2, 0.5), {}, '"extra_bias".* is missing'),
        ((x, 2, 0.5, bias, 1), {}, "there are 5 inputs"),
        ((x, 2, 0.5, bias), {"x": x}, "given twice"),
        ((x, 2, 0.5), {"bias": bias}, 'no input "bias"'),
        ((x, 3, 0.5, bias), {}, "exported for the value 2"),
    ]:
        with pytest.raises(unladen.InvalidInputError, match=words):
            module.run(*inputs, **named)


def test_a_signature_has_names_types_and_ranges(exported):
    signature = exported(TESTS / "sources/shared_sizes/model.pt2").signature()
    first = signature.inputs[0]
    assert (first.name, first.dtype, first.shape) == ("inputs_0", "float32", (range(5), range(3, 8), 4))
    assert [port.name for port in signature.outputs] == ["output_0", "output_1"]
    assert "inputs_1.shape[0] == inputs_0.shape[0]" in signature.conditions


@pytest.mark.parametrize("name", ["flow/channels_last", "flow/dynamic_shapes"])
def test_an_output_owns_its_memory(name):
    inputs = read_list(TESTS / "corpus" / name / "in0.safetensors")
    module = corpus_module(name)
    session = module.session()
    outputs = [output[1:] for output in session.run("forward", *inputs)]
    expected = [output.copy() for output in outputs]
    for later in session.run("forward", *[2 * array for array in inputs]):
        later[...] = 0
    del module, session, later
    gc.collect()
    assert_same(outputs, expected)


def test_bfloat16_comes_out_as_a_tensor_that_can_go_in_again():
    module = corpus_module("ops/bfloat16_elementwise")
    x, y = read_list(TESTS / "corpus/ops/bfloat16_elementwise/in0.safetensors")
    tensor = module.run(x, y)[0]
    assert (tensor.dtype, tensor.shape) == ("bfloat16", (3, 7))
    widened = np.asarray(tensor)
    assert widened.dtype == np.float32
    expected = module.run(widened.astype(ml_dtypes.bfloat16), y)
    for again in [tensor, OldLender(tensor)]:
        assert_same(module.run(again, y), expected)
    with pytest.raises(unladen.InvalidInputError, match="but got u16"):
        module.run(x.view(np.uint16), y)
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0))
