"""Pairs of exports of one model, before and after it was trained or calibrated again."""

from torch import Tensor, nn, randn

from .case import Case, Group
from .lowering import delegated, eager_case
from .models import Model, Net, model
from .quant import STEPS, converted, input_step, static

group = Group("refit")


def methods() -> dict[str, Model]:
    """Three methods over two layers. Each case has a seed of its own, and so other weights."""
    first, second = nn.Linear(13, 19), nn.Linear(19, 5)

    def whole(m: Net, x: Tensor) -> Tensor:
        return m.second(m.first(x).relu())

    return {
        "forward": model(Net(whole, first=first, second=second), randn(1, 13)),
        "encode": Model(Net(lambda m, x: m.first(x), first=first), [(randn(1, 13),)]),
        "decode": Model(Net(lambda m, x: m.second(x), second=second), [(randn(1, 19),)]),
    }


def floating() -> Case:
    named = methods()
    return eager_case(named, delegated(named))


def dynamic() -> Case:
    named = methods()
    atol = STEPS * max(map(input_step, named.values()))
    named = {name: converted(method, is_per_channel=True, is_dynamic=True) for name, method in named.items()}
    runs = [method.run(name) for name, method in named.items()]
    return Case(delegated(named), runs, rtol=0.0, atol=float(f"{atol:.3g}"), oracle="executorch")


@group.case
def float_before() -> Case:
    """Three float methods that share their weights."""
    return floating()


@group.case
def float_after() -> Case:
    """The model of float_before with other weights, and so other keys."""
    return floating()


@group.case
def dynamic_before() -> Case:
    """Three dynamically quantized methods that share their weights."""
    return dynamic()


@group.case
def dynamic_after() -> Case:
    """The model of dynamic_before with other weights and scales."""
    return dynamic()


@group.case
def static_before() -> Case:
    """A static int8 model, whose activation scales are part of its graph."""
    return static(methods()["forward"], per_channel=True)


@group.case
def static_after() -> Case:
    """The model of static_before with other weights, calibrated again."""
    return static(methods()["forward"], per_channel=True)
