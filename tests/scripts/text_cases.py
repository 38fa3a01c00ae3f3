"""Write what transformers makes of tokenizers' files, chat templates and generation configs.

usage: text_cases.py CHECKPOINT OUT_DIR      (CHECKPOINT is tests/checkpoints/llama)

Each line of an output is one case. Files and a template's inputs are kept as text, since the order
of their keys matters.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

Object = dict[str, Any]

TEXTS = ["hi a", " a  hi", "<s>hi</s> a<s> a", "a <tool> hi<x>a <y> 12", "cafe\u0301 ab , a 's hi ."]


def sentence_piece() -> Tokenizer:
    """The layout that Llama 2 was published in."""
    pieces = ["<unk>", "<s>", "</s>", "<0xCC>", "<0x81>", *"▁abcefhilostxy12<>/,.'", "▁a", "hi", "▁hi", "ab"]
    merges = [("▁", "a"), ("h", "i"), ("▁", "hi")]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(pieces[:3])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


def byte_level() -> Tokenizer:
    pieces = [*"ĠabcefhilostxyÃ©Ìģ12<>/,.'", "Ġa", "hi", "12", "eÌ", "Ġab"]
    merges = [("Ġ", "a"), ("h", "i"), ("1", "2"), ("e", "Ì")]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def word_level() -> Tokenizer:
    words = ["?", "a", "hi", ",", ".", "'s"]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


VOCABULARIES = {"sentence_piece": sentence_piece(), "byte_level": byte_level(), "word_level": word_level()}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
STRIPPING = {"content": "</s>", "rstrip": True, "special": True}
ADDED = {"added_tokens.json": {"<y>": 101, "<tool>": 100}}
MAP = {"special_tokens_map.json": {"pad_token": {"content": "<y>", "lstrip": True}, "eos_token": "<x>"}}

# A vocabulary, the model's type, the tokenizer's config, and any other files.
TOKENIZERS: list[tuple[str, str, Object, Object]] = [
    ("sentence_piece", "llama", PLAIN, {}),
    ("sentence_piece", "llama", LLAMA, {}),
    ("sentence_piece", "llama", LLAMA | {"legacy": True}, {}),
    ("sentence_piece", "llama", LLAMA | {"add_prefix_space": False}, {}),
    ("sentence_piece", "llama", LLAMA, ADDED),
    ("sentence_piece", "llama", LLAMA | {"added_tokens_decoder": {"2": STRIPPING}}, ADDED | MAP),
    ("sentence_piece", "mistral", LLAMA | {"legacy": False}, {}),
    ("sentence_piece", "phi3", LLAMA | {"legacy": False}, {}),
    ("sentence_piece", "gemma3_text", {"tokenizer_class": "GemmaTokenizer", "boi_token": "<x>"}, {}),
    ("sentence_piece", "gemma3_text", {}, {}),
    ("byte_level", "llama", LLAMA, {}),
    ("byte_level", "llama", PLAIN, ADDED | MAP),
    ("byte_level", "llama", PLAIN | {"eos_token": "</s>", "pad_token": "hi"}, MAP),
    ("byte_level", "llama", PLAIN | {"additional_special_tokens": ["<y>", "<x>"]}, ADDED),
    ("byte_level", "llama", PLAIN | {"extra_special_tokens": {"z_token": "<y>", "a_token": "<x>"}}, {}),
    ("byte_level", "llama", PLAIN | {"split_special_tokens": True}, ADDED),
    ("byte_level", "llama", PLAIN | {"clean_up_tokenization_spaces": True}, {}),
    ("byte_level", "llama", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}, {}),
    ("byte_level", "granite", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}, {}),
    ("byte_level", "qwen2", LLAMA | {"boi_token": "<x>"}, {}),
    ("byte_level", "qwen3", PLAIN, {}),
    ("byte_level", "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "unk_token": None}, ADDED),
    ("byte_level", "qwen3_5", {"tokenizer_class": "Qwen2Tokenizer"}, {}),
    ("word_level", "llama", PLAIN | {"clean_up_tokenization_spaces": True}, {}),
]

TOOL = {"type": "function", "function": {"name": "é<f>", "parameters": {"z": 1e-06, "a": [], "on": True}}}
CALLS = [{"function": {"name": "f", "arguments": {"to": "it's", "n": 2.0, "big": 1e21, "none": None}}}]
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "content": "", "tool_calls": CALLS, "name": None},
    {"role": "tool", "content": " 3\n", "tool_call_id": "7"},
    {"role": "assistant", "content": None, "reasoning": "Hm"},
]
VARIABLES = {"enable_thinking": False, "documents": [{"title": "T", "text": 'a "b"\t\u00a0\U0001f600'}]}
TEMPLATES = [
    "{{ tools | tojson }}",
    "{{ tools | tojson(indent=2) }}",
    "{{ tools | tojson(separators=(',', ':'), sort_keys=true) }}",
    "{{ documents | tojson(ensure_ascii=true, indent='\t') }}{{ {1: none, 'a': {}} | tojson(indent=0) }}",
    "{{ messages | tojson }}",
    "{{ tools }}{{ documents[0] | string }}{{ messages[1].tool_calls | trim }}",
    "{{ messages[1].tool_calls[0].function.arguments.values() | join('; ') }}{{ tools | join }}",
    "{% for k, v in tools[0].function.parameters.items() %}{{ k }}={{ v }},{% endfor %}",
    "{% for k, v in {'b': 1, 'a': 2} | items %}{{ k }}{% endfor %}{% for k in nothing | items %}{% endfor %}",
    "{% for k, v in tools[0].function.parameters | dictsort %}{{ k }}{% endfor %}",
    "{% for v in ['a', [], {}, 1, true, none, nothing] %}{{ v is sequence }} {{ v is iterable }} "
    "{{ v is number }} {{ v is mapping }} {{ v is string }};{% endfor %}",
    "{{ enable_thinking is defined and enable_thinking is false }}{{ nothing | length }}{{ bos_token }}",
    "{{ 'name' in messages[1] }}{{ messages[2].get('tool_call_id') }}{{ messages[2].content | trim }}",
    "{{ messages | selectattr('role', 'equalto', 'tool') | map(attribute='content') | list }}",
    "{{ 'is ' ~ enable_thinking ~ none ~ 1.5 }}{{ 7 // 2 }} {{ 7 / 2 }} {{ '-' * 2 }}{{ 'a%sb' | format(1) }}",
    "{{ 'Tools: ' ~ tools ~ documents[0] }}",
    "{% set ns = namespace(all=[]) %}{% set ns.all = ns.all + ['a'] %}{{ ns.all }}{{ dict(b=1, a=2) }}",
]

QUESTION = [{"role": "user", "content": "hi there"}]
MAX_TOKENS = 16


def tokenizer_case(vocabulary: str, model_type: str, config: Object, others: Object) -> Object:
    objects = {"config.json": {"model_type": model_type}, "tokenizer_config.json": config} | others
    files = {name: json.dumps(fields) for name, fields in objects.items()}
    with tempfile.TemporaryDirectory() as folder:
        VOCABULARIES[vocabulary].save(f"{folder}/tokenizer.json")
        for name, text in files.items():
            Path(folder, name).write_text(text)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = [tokenizer.encode(text) for text in TEXTS]
    decoded = [tokenizer.decode(ids, skip_special_tokens=True) for ids in tokens]
    return {"vocabulary": vocabulary, "files": files, "texts": TEXTS, "tokens": tokens, "decoded": decoded}


def template_case(tokenizer: Any, template: str) -> Object:
    # A template that leaves the tools out is refused.
    template += "{{ tools is none }}"
    text = tokenizer.apply_chat_template(MESSAGES, [TOOL], chat_template=template, tokenize=False, **VARIABLES)
    return {"template": template, "text": text}


def reply(checkpoint: Path, tokenizer: Any, file: str, fields: Object) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
        path = Path(folder, file)
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))
        if file == "config.json":
            Path(folder, "generation_config.json").unlink()
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**prompt, do_sample=False, tokenizer=tokenizer)
    return list(output[0, prompt.input_ids.shape[1] :].tolist())


def generation_cases(checkpoint: Path, tokenizer: Any) -> list[Object]:
    limit: Object = {"max_new_tokens": MAX_TOKENS}
    first, second, third, *_ = reply(checkpoint, tokenizer, "generation_config.json", limit)
    configs: list[Object] = [
        limit | {"do_sample": True, "temperature": 5.0, "top_k": 9},
        limit | {"repetition_penalty": 1.3},
        limit | {"no_repeat_ngram_size": 1},
        limit | {"no_repeat_ngram_size": 2},
        limit | {"bad_words_ids": [[second, third], [257]]},
        limit | {"suppress_tokens": [second]},
        limit | {"begin_suppress_tokens": [first]},
        limit | {"sequence_bias": [[[first, 70], 30.0], [[third], -1.0]], "repetition_penalty": 1.1},
        limit | {"sequence_bias": [[[257], 30.0]], "min_new_tokens": 5},
        limit | {"sequence_bias": [[[257], 30.0]], "min_length": 22},
        limit | {"sequence_bias": [[[first, 70], 30.0]], "stop_strings": "g"},
        {"max_length": 24},
    ]
    cases = [("generation_config.json", fields) for fields in configs]
    cases.append(("config.json", limit | {"repetition_penalty": 1.3}))
    return [
        {"file": file, "fields": fields, "tokens": reply(checkpoint, tokenizer, file, fields)} for file, fields in cases
    ]


def write_lines(path: Path, cases: list[Any]) -> None:
    path.write_text("".join(json.dumps(case, ensure_ascii=False) + "\n" for case in cases), "utf-8")


def main(checkpoint: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, vocabulary in VOCABULARIES.items():
        vocabulary.save(str(out / f"{name}.json"), pretty=False)
    write_lines(out / "tokenizers.jsonl", [tokenizer_case(*case) for case in TOKENIZERS])

    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    for name, value in {"messages": MESSAGES, "tools": [TOOL]}.items():
        (out / f"{name}.json").write_text(json.dumps(value) + "\n")
    write_lines(out / "variables.jsonl", [[name, json.dumps(value)] for name, value in VARIABLES.items()])
    write_lines(out / "templates.jsonl", [template_case(tokenizer, template) for template in TEMPLATES])
    write_lines(out / "generation.jsonl", generation_cases(checkpoint, tokenizer))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
