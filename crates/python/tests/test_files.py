"""Exports, refits, checks and updates."""

from pathlib import Path

import numpy as np
import pytest
import unladen
from support import DIGITS, TESTS, assert_same, read_safetensors

ARCHIVE, RETRAINED = DIGITS / "digits.pt2", DIGITS / "retrained.safetensors"


@pytest.fixture
def shipped():
    unladen.export(ARCHIVE, "model.pte", weights="v1.ptd", swappable=True)
    return unladen.Module("model.pte", "v1.ptd")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backend": "portable"},
        {"backend": "executor"},
        {"quantize": "8da4w"},
        {"quantize": {"head.*": "8da8w"}},
        {"quantize": {"*": "8da8w", "head.*": None}, "dtype": "f16"},
        {"dtype": "bf16"},
    ],
)
def test_an_export_gives_what_executorchs_does(exported, digits, seven, options):
    np.testing.assert_allclose(exported(ARCHIVE, **options).run(seven)[0], digits.run(seven)[0], atol=0.1)
    plain = Path("exported.pte").read_bytes()
    exported(ARCHIVE)
    assert (Path("exported.pte").read_bytes() == plain) == (not options)


def test_methods_and_weights_go_where_they_are_sent(seven):
    weights = {"*": "body.ptd", "head.*": Path("head.ptd")}
    program, *data = unladen.export({"first": ARCHIVE, "second": str(ARCHIVE)}, "model.pte", weights=weights)
    assert sorted(data) == [Path("body.ptd"), Path("head.ptd")]
    assert unladen.Module(program, data).method("second").run(seven)[1].tolist() == [7]
    assert not unladen.check(program, "body.ptd")


@pytest.mark.parametrize(
    ("source", "options", "exception", "words"),
    [
        (object(), {}, TypeError, "torch.export.export"),
        ("nowhere.pt2", {}, unladen.FileError, "nowhere.pt2"),
        (RETRAINED, {}, unladen.ExportError, "safetensors"),
        (ARCHIVE, {"weights": {"haed.*": "h.ptd"}}, unladen.ExportError, "haed"),
        (ARCHIVE, {"weights": {"[": "h.ptd"}}, unladen.UsageError, "h.ptd"),
        (ARCHIVE, {"backend": "gpu"}, unladen.UsageError, "gpu"),
        (ARCHIVE, {"quantize": "q4"}, unladen.UsageError, "8da4w"),
        (ARCHIVE, {"quantize": "8da4w", "dtype": "f16"}, unladen.UsageError, "no weights for dtype"),
        (ARCHIVE, {"lora_rank": 2, "lora_targets": "haed", "weights": "m.ptd"}, unladen.ExportError, "haed"),
        (ARCHIVE, {"context": 8}, unladen.UsageError, "checkpoint"),
        (TESTS / "checkpoints/llama", {"lora_rank": 8}, unladen.UsageError, "weights"),
    ],
)
def test_a_refused_export_writes_nothing(source, options, exception, words):
    with pytest.raises(exception, match=words):
        unladen.export(source, "model.pte", **options)
    assert not list(Path().iterdir())


def test_a_state_dict_refits_as_its_file_does(shipped, seven):
    arrays = read_safetensors(RETRAINED)
    assert unladen.refit("model.pte", RETRAINED, weights="v2.ptd") == [Path("v2.ptd")]
    expected = unladen.Module(DIGITS / "digits.pte", RETRAINED).run(seven)[0]
    np.testing.assert_allclose(shipped.with_overlay("v2.ptd").run(seven)[0], expected, atol=1e-5)

    head = {name: np.asfortranarray(array) for name, array in arrays.items() if name.startswith("head.")}
    with pytest.warns(UserWarning, match="no use for haed.bias"):
        unladen.refit("model.pte", head | {"haed.bias": np.zeros(3)}, data="v1.ptd", weights="v3.ptd")
    assert_same(unladen.Module("model.pte", "v3.ptd").run(seven), unladen.Module("model.pte", "v2.ptd").run(seven))


def test_a_newer_export_refits_the_shipped_one():
    x = np.ones((2, 4), np.float32)
    unladen.export(TESTS / "lineage/base.pt2", "old.pte", weights="old.ptd", swappable=True)
    unladen.export(TESTS / "lineage/new_head.pt2", "new.pte", weights="new.ptd")
    unladen.refit("old.pte", "new.pte", data=["new.ptd"], weights="update.ptd")
    assert_same(unladen.Module("old.pte", "update.ptd").run(x), unladen.Module("new.pte", "new.ptd").run(x))


def test_an_overlay_holds_only_what_changed(shipped, seven):
    unladen.refit("model.pte", RETRAINED, weights="v2.ptd")
    unladen.write_overlay("v1.ptd", "v2.ptd", "overlay.ptd")
    assert Path("overlay.ptd").stat().st_size < Path("v2.ptd").stat().st_size
    assert_same(shipped.with_overlay("overlay.ptd").run(seven), unladen.Module("model.pte", "v2.ptd").run(seven))
    assert unladen.check("model.pte", ["v1.ptd"], overlays=["overlay.ptd"])


def test_a_patch_restores_the_newer_file_only_from_its_base(shipped):
    unladen.refit("model.pte", RETRAINED, weights="v2.ptd")
    unladen.write_patch("v1.ptd", "v2.ptd", "v2.patch")
    Path("cut.patch").write_bytes(Path("v2.patch").read_bytes()[:-9])
    with pytest.raises(unladen.MalformedError):
        unladen.apply_patch("v1.ptd", "cut.patch", "v1.ptd")
    with pytest.raises(unladen.DataMismatchError):
        unladen.apply_patch(DIGITS / "digits.ptd", "v2.patch", "v1.ptd")
    unladen.apply_patch("v1.ptd", "v2.patch", "v1.ptd")
    assert Path("v1.ptd").read_bytes() == Path("v2.ptd").read_bytes()
    with pytest.raises(unladen.AlreadyAppliedError):
        unladen.apply_patch("v1.ptd", "v2.patch", "v1.ptd")


def test_damage_is_found_by_a_check_and_by_the_first_call(shipped, seven):
    sound = unladen.check("model.pte", "v1.ptd")
    assert sound and sound.verified > 0 and sound.problems == []
    damaged = bytearray(Path("v1.ptd").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (problem,) = unladen.check("model.pte", damaged).problems
    assert "head.weight" in problem
    with pytest.raises(unladen.MalformedError, match="checksum"):
        unladen.Module("model.pte", damaged).run(seven)
    assert len(unladen.Module("model.pte", damaged, unchecked=True).run(seven)) == 2
