//! Named weights from .ptd files, safetensors files and memory.
