"""Runs and exports on-device models whose program and weights live in separate files.

module = unladen.Module("model.pte", data=["model.ptd"])
(scores,) = module.run(pixels)
"""

from ._native import VERSION, Method, Module, Port, Session, Signature, Tensor, apply_patch, write_overlay, write_patch
from .errors import (
    AlreadyAppliedError,
    DataMismatchError,
    Error,
    ExportError,
    FileChangedError,
    FileError,
    InvalidInputError,
    LimitError,
    MalformedError,
    MissingError,
    PromptTooLongError,
    UnsupportedError,
    UsageError,
)
from .files import Check, check, export, refit
from .llm import Completion, LanguageModel, Stream, TextSession

__version__ = VERSION
__all__ = [
    "AlreadyAppliedError",
    "Check",
    "Completion",
    "DataMismatchError",
    "Error",
    "ExportError",
    "FileChangedError",
    "FileError",
    "InvalidInputError",
    "LanguageModel",
    "LimitError",
    "MalformedError",
    "Method",
    "MissingError",
    "Module",
    "Port",
    "PromptTooLongError",
    "Session",
    "Signature",
    "Stream",
    "Tensor",
    "TextSession",
    "UnsupportedError",
    "UsageError",
    "apply_patch",
    "check",
    "export",
    "refit",
    "write_overlay",
    "write_patch",
]
