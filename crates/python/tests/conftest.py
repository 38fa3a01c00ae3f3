import pytest
import unladen
from support import DIGITS, read_safetensors


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def digits():
    return unladen.Module(DIGITS / "digits.pte", DIGITS / "digits.ptd", threads=1)


@pytest.fixture
def seven():
    (pixels,) = read_safetensors(DIGITS / "seven.safetensors").values()
    return pixels.copy()


@pytest.fixture
def exported():
    """Opens the export of a .pt2."""

    def open_export(archive, **options):
        unladen.export(archive, "exported.pte", **options)
        return unladen.Module("exported.pte", threads=1)

    return open_export
