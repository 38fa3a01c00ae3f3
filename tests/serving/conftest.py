import harness
import openai
import pytest


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The tiny model, with the adapter `lora` as a folder and as an overlay."""
    folder = harness.export(tmp_path_factory.mktemp("my 模型"))
    (folder / "adapters").mkdir()
    harness.add_adapter(folder / "adapters/lora")
    harness.run(folder, "refit", "tiny.pte", "--from", "adapters/lora", "--weights", "adapters/overlay.ptd")
    return folder


@pytest.fixture(scope="session")
def server(exported):
    with harness.Server(exported, "--adapters", "adapters", "--adapter", "org/named=adapters/lora") as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    return openai.OpenAI(base_url=server.url, api_key="unused", max_retries=0)
