"""Programs put together call by call, for operators and layouts that the exporter seldom emits."""

from collections.abc import Sequence
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir._serialize._program import PTEFile, serialize_pte_binary
from executorch.exir.operator.convert import to_out_variant
from executorch.exir.tensor import scalar_type_enum
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from .case import Call, Case, Files, Run, Value

ALIGNMENT = 16
MEMORY_FORMATS = {torch.contiguous_format: 0, torch.preserve_format: 1, torch.channels_last: 2}


class Assembly:
    """A method whose outputs are the results of its calls, and whose inputs are the other tensors.

    Each tensor is stored in the dim order of its strides.
    """

    def __init__(self) -> None:
        self.values: list[schema.EValue] = []
        self.operators: list[schema.Operator] = []
        self.instructions: list[schema.Instruction] = []
        self.inputs: dict[int, Value] = {}
        self.outputs: dict[int, Value] = {}
        self.arena = 0

    def eager(self, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        """Calls the out variant of `op`, expecting what PyTorch returns."""
        result = op(*args, **kwargs)
        out_variant = to_out_variant(op)[0]
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        read = [a for a in out_variant._schema.arguments if not a.is_out]
        self.call(out_variant.name(), [given.get(a.name, a.default_value) for a in read], result)
        return result

    def call(self, name: str, args: Sequence[Any], result: Any) -> None:
        """Calls an operator. `result` is a number, a tensor, or a tuple or a list of tensors."""
        numbers = [self._argument(arg) for arg in args]
        results = [self._result(item) for item in tree_leaves(result)]
        if isinstance(result, Tensor):
            numbers += results * 2
        elif isinstance(result, tuple):
            numbers += [*results, self._push(schema.TensorList(results))]
        elif isinstance(result, list):
            numbers += [self._push(schema.TensorList(results)) for _ in range(2)]
        else:
            numbers += results
        self._emit(name, numbers)

    def view(self, source: Tensor, result: Tensor) -> None:
        """Points `result` at the bytes of `source`."""
        numbers = [self._argument(source), self._argument([*result.shape]), self._result(result)]
        self._emit("executorch_prim::et_view.default", numbers)

    def case(self, **options: Any) -> Case:
        """`options` are fields of `Case`."""
        inputs, outputs = list(self.inputs), list(self.outputs)
        plan = schema.ExecutionPlan(
            name="forward",
            container_meta_type=schema.ContainerMetadata("", ""),
            values=self.values,
            inputs=inputs,
            outputs=outputs,
            chains=[schema.Chain(inputs, outputs, self.instructions, None)],
            operators=self.operators,
            delegates=[],
            non_const_buffer_sizes=[0, self.arena],
        )
        constants = schema.SubsegmentOffsets(0, [])
        program = schema.Program(0, [plan], [schema.Buffer(b"")], [], [], constants)
        call = Call(list(self.inputs.values()), list(self.outputs.values()))
        files = Files(bytes(serialize_pte_binary(PTEFile(program))))
        return Case(files, [Run("forward", [call])], **options)

    def _emit(self, name: str, numbers: list[int]) -> None:
        name, _, overload = name.partition(".")
        self.instructions.append(schema.Instruction(schema.KernelCall(len(self.operators), numbers)))
        self.operators.append(schema.Operator(name, overload))

    def _push(self, value: schema.KernelTypes) -> int:
        self.values.append(schema.EValue(value))
        return len(self.values) - 1

    def _tensor(self, tensor: Tensor) -> int:
        order = list(range(tensor.dim()) if tensor.is_contiguous() else tensor.dim_order())
        place = schema.AllocationDetails(1, self.arena, 0)
        self.arena += tensor.nbytes + ALIGNMENT - tensor.nbytes % ALIGNMENT
        dtype, static = scalar_type_enum(tensor.dtype), schema.TensorShapeDynamism.STATIC
        return self._push(schema.Tensor(dtype, 0, [*tensor.shape], order, False, 0, 0, place, static))

    def _result(self, result: Value) -> int:
        number = self._tensor(result) if isinstance(result, Tensor) else self._argument(result)
        self.outputs[number] = result
        return number

    def _argument(self, arg: Any) -> int:
        match arg:
            case Tensor():
                for number, known in (self.inputs | self.outputs).items():
                    if known is arg:
                        return number
                number = self._tensor(arg)
                self.inputs[number] = arg
                return number
            case torch.dtype():
                return self._argument(int(scalar_type_enum(arg)))
            case torch.memory_format():
                return self._argument(MEMORY_FORMATS[arg])
            case None:
                return self._push(schema.Null())
            case bool():
                return self._push(schema.Bool(arg))
            case int():
                return self._push(schema.Int(arg))
            case float():
                return self._push(schema.Double(arg))
            case str():
                return self._push(schema.String(arg))
            case [bool(), *_]:
                return self._push(schema.BoolList(list(arg)))
            case [float(), *_]:
                return self._push(schema.DoubleList(list(arg)))
            case [] | [int(), *_]:
                return self._push(schema.IntList([self._argument(item) for item in arg]))
            case _:
                optional = any(item is None for item in arg)
                kind = schema.OptionalTensorList if optional else schema.TensorList
                return self._push(kind([self._argument(item) for item in arg]))
