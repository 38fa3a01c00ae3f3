"""Write one tiny Llama as other exporters do, with what transformers makes of it: `exporters.py OUT`."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes import MemoryPlanningPass
from torch.export import Dim, ExportedProgram, export
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache, convert_and_export_with_cache

CONTEXT = 24
LONGEST_CALL = 8
PROMPT = [3, 14, 15, 9, 2, 6, 5, 3, 5, 8, 9]


def llama() -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.8,
        bos_token_id=None,
        eos_token_id=None,
    )
    return transformers.LlamaForCausalLM(config).eval()


def with_static_cache() -> Any:
    model = llama()
    model.generation_config.cache_implementation = "static"
    model.generation_config.cache_config = {"batch_size": 1, "max_cache_len": CONTEXT}
    return model


def expected() -> dict[str, Any]:
    """The reply that fills the context."""
    model = llama()
    prompt = torch.tensor([PROMPT])
    tokens = model.generate(prompt, do_sample=False, max_length=CONTEXT + 1)
    logits = model(prompt).logits[0, -1]
    return {"prompt": PROMPT, "logits": logits.tolist(), "reply": tokens[0, len(PROMPT) :].tolist()}


def reader(length: int, *, varies: bool = False, embedded: bool = False) -> ExportedProgram:
    text = {"inputs_embeds": torch.zeros(1, length, 8)} if embedded else {"input_ids": torch.zeros(1, length).long()}
    tokens = Dim("tokens", max=LONGEST_CALL)
    shapes = {name: {1: tokens} for name in text} | {"cache_position": {0: tokens}}
    module = TorchExportableModuleWithStaticCache(with_static_cache())
    inputs = text | {"cache_position": torch.arange(length)}
    return export(module, (), inputs, dynamic_shapes=shapes if varies else None, strict=True)


def lower(path: Path, methods: dict[str, ExportedProgram], *, shares: bool = False) -> None:
    planner = MemoryPlanningPass(alloc_graph_input=False, share_mutable_buffers=shares)
    edge = to_edge(methods)
    path.write_bytes(edge.to_executorch(ExecutorchBackendConfig(memory_planning_pass=planner)).buffer)


def save(program: ExportedProgram, path: Path) -> None:
    for node in program.graph.nodes:
        for bulky in ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node", "torch_fn"):
            node.meta.pop(bulky, None)
    torch.export.save(program, path)


@torch.no_grad()
def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "expected.json").write_text(json.dumps(expected()) + "\n")
    # A name of eight letters makes the first zip entry as long as the zip64 records, which misleads readers.
    save(convert_and_export_with_cache(with_static_cache()), out / "one_step.pt2")
    save(reader(3, varies=True), out / "several_tokens.pt2")

    lower(out / "shared.pte", {"prefill": reader(4), "decode": reader(1)}, shares=True)
    lower(out / "apart.pte", {"prefill": reader(4), "decode": reader(1)})
    shapes = ({1: Dim("tokens", max=LONGEST_CALL)},)
    embedding = export(llama().get_input_embeddings(), (torch.zeros(1, 3).long(),), dynamic_shapes=shapes)
    methods = {"token_embedding": embedding, "text_decoder": reader(3, varies=True, embedded=True)}
    lower(out / "embedded.pte", methods)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
