"""For each rule: how the elements that it names combine into the result. A rule without a formula has no working."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.sources.picks import Indices, first_slots, slots_in_order
from tensorscope.engine.tensor.sources.rules import arithmetic, attention, indexing, windows
from tensorscope.engine.tensor.sources.rules.arithmetic import MEAN
from tensorscope.engine.tensor.sources.rules.base import Read, Rule, broadcast
from tensorscope.engine.tensor.sources.tape import Entry, Operand
from tensorscope.engine.tensor.sources.terms import NoWorking, Term, Terms, call, infix, negated, number, times, total

_OPERATORS = {
    "add": "+",
    "sub": "−",
    "mul": "×",
    "div": "/",
    "floor_divide": "//",
    "remainder": "%",
    "pow": "^",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_FUNCTION_NAMES = {
    "amax": "max",
    "amin": "min",
    "linalg_vector_norm": "norm",
    "log_sigmoid_forward": "logsigmoid",
    "cummax": "max",
    "cummin": "min",
    "cumprod": "prod",
    "cumsum": "sum",
    "logcumsumexp": "logsumexp",
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), "max"),
    "_prelu_kernel": "prelu",
}
_COPIES = ("clone", "_to_copy", "_pin_memory", "copy", "fill")
_KEEP_THREE_DIGITS = ("float16", "float32", "float64")


class Calculation(NamedTuple):
    """One element of one operation's result."""

    entry: Entry
    output: int
    at: Indices
    reads: list[Read]
    terms: Callable[[Read], Terms]
    moved: Callable[[Read], Term]
    """For an element that the operation passed on unchanged."""
    is_whole: bool
    """Nothing was computed from it afterwards."""

    def term(self, read: Read) -> Term:
        return self.terms(read).shown[0]

    def argument(self, name: str) -> Term:
        """Of an elementwise operation."""
        value = self.entry.args[name]
        return self.term(broadcast(value, self.at)) if isinstance(value, Operand) else _scalar(value)

    def passed_on(self, name: str) -> Term:
        value = self.entry.args[name]
        return self.moved(broadcast(value, self.at)) if isinstance(value, Operand) else _scalar(value)

    def read_of(self, name: str) -> Read | None:
        return next((read for read in self.reads if read.operand is self.entry.args.get(name)), None)

    def scaled(self, term: Term, name: str) -> Term:
        factor = self.entry.args.get(name, 1)
        return term if factor == 1 else times(number(factor), term)


def _scalar(value: object) -> Term:
    return number(value) if isinstance(value, int | float | complex) else Term(repr(value))


def _numbers(read: Read) -> NDArray[Any]:
    return read.operand.numbers(slots_in_order(read.operand.layout, read.picks)).astype(np.float64)


def _count(read: Read) -> int:
    return first_slots(read.operand.layout, read.picks, 0)[1]


def _copy(it: Calculation, source: Read) -> Term:
    old, new = (each.snapshot.bare_facts.dtype for each in (source.operand, it.entry.outputs[0]))
    keeps_value = old == new or (new in _KEEP_THREE_DIGITS and "complex" not in old and not it.is_whole)
    return it.moved(source) if keeps_value else call(new, [it.term(source)])


def _elementwise(it: Calculation) -> Term:
    name, args = it.entry.name, it.entry.args
    if it.entry.info.is_random or it.output:
        raise NoWorking
    if name in _COPIES:
        return _copy(it, it.reads[0]) if it.reads else _scalar(args["value"])
    if name in ("where", "masked_fill"):
        condition, *choices = ("condition", "self", "other") if name == "where" else ("mask", "value", "self")
        if it.is_whole:
            return call("where", map(it.argument, (condition, *choices)))
        return it.passed_on(choices[0] if _numbers(broadcast(args[condition], it.at))[0] else choices[1])
    first, *rest = (it.argument(key) for key, value in args.items() if not isinstance(value, str))
    if name == "rsub":
        return infix("−", rest[0], it.scaled(first, "alpha"))
    if name in _OPERATORS and not args.get("rounding_mode"):
        return infix(_OPERATORS[name], first, it.scaled(rest[0], "alpha"))
    if name in ("neg", "reciprocal"):
        return negated(first) if name == "neg" else infix("/", number(1), first)
    words = [Term(f"{key}={value!r}") for key, value in args.items() if isinstance(value, str)]
    return call(_FUNCTION_NAMES.get(name, name), [first, *rest, *words])


def _selection(it: Calculation) -> Term:
    """The result is one element that was only moved, if any."""
    values = [read for read in it.reads if not read.selects and _count(read)]
    return _copy(it, values[0]) if values else number(0)


def _scatter(it: Calculation) -> Term:
    values = [read for read in it.reads if not read.selects]
    is_sum = it.entry.name in ("index_add", "scatter_add") or it.entry.args.get("accumulate")
    if is_sum and it.entry.args.get("alpha", 1) == 1:
        return infix("+", *(total(it.terms(read)) for read in values))
    if "reduce" in it.entry.args or is_sum or sum(map(_count, values)) > 1:
        raise NoWorking
    return _copy(it, values[0]) if values else _scalar(it.entry.args["value"])


def _reduction(it: Calculation) -> Term:
    name, args = _FUNCTION_NAMES.get(it.entry.name, it.entry.name), it.entry.args
    is_usual = args.get("ord", args.get("p")) in (None, 2) and args.get("correction") in (None, 1) and "k" not in args
    if it.output or len(it.reads) > 1 or name in ("aminmax", "std_mean", "var_mean"):
        raise NoWorking
    terms = it.terms(it.reads[0])
    if name in ("sum", "mean"):
        return total(terms) if name == "sum" else infix("/", total(terms), number(terms.length))
    if not is_usual or not terms.length:
        raise NoWorking
    return times(*terms.with_rest) if name == "prod" else call(name, terms.with_rest)


def _softmax(it: Calculation) -> Term:
    if not it.entry.name.endswith("softmax"):
        raise NoWorking
    own = it.terms(Read(it.reads[0].operand, it.at))
    below = total(it.terms(it.reads[0]).each(lambda term: call("exp", [term])))
    if it.entry.name == "_log_softmax":
        return infix("−", own.shown[0], call("log", [below]))
    return infix("/", call("exp", own.shown), below)


def _sum_of_products(it: Calculation) -> Term:
    """For matmuls and convolutions, whose first two reads are in step with each other."""
    left, right, *added = it.reads
    if it.entry.name in ("_addmm_activation", "vdot"):
        raise NoWorking
    products = it.scaled(total(it.terms(left).each(times, it.terms(right))), "alpha")
    return infix("+", products, *(it.scaled(it.term(read), "beta") for read in added))


def _normalized(it: Calculation) -> Term:
    """The mean and the spread are written as numbers."""
    if it.output:
        raise NoWorking
    args, values = it.entry.args, _numbers(it.reads[0])
    term, mean, variance = it.term(Read(args["input"], it.at)), values.mean(), values.var()
    if (running := it.read_of("running_mean")) and (spread := it.read_of("running_var")):
        mean, variance = _numbers(running)[0], _numbers(spread)[0]
    if it.entry.name == "_fused_rms_norm":
        variance = np.square(values).mean()
    else:
        term = infix("−", term, number(float(mean)))
    term = infix("/", term, number(math.sqrt(max(variance + (args.get("eps") or 0), 0))))
    if weight := it.read_of("weight"):
        term = times(term, it.term(weight))
    return infix("+", term, it.term(bias)) if (bias := it.read_of("bias")) else term


def _reduced(it: Calculation, losses: Terms) -> Term:
    is_mean = it.entry.args.get("reduction", MEAN) == MEAN and losses.length != 1
    return infix("/", total(losses), number(losses.length)) if is_mean else total(losses)


def _elementwise_loss(it: Calculation) -> Term:
    if it.entry.name != "mse_loss" or len({read.operand.shape for read in it.reads}) > 1:
        raise NoWorking
    guesses, targets = map(it.terms, it.reads)
    return _reduced(it, guesses.each(lambda guess, target: infix("^", infix("−", guess, target), number(2)), targets))


def _class_loss(it: Calculation) -> Term:
    if it.output or it.read_of("weight"):
        raise NoWorking
    return negated(_reduced(it, it.terms(it.reads[0])))


def _weighted(it: Calculation, read: Read, weights: NDArray[Any]) -> Term:
    terms = it.terms(read)
    return total(
        Terms([number(float(weight)) for weight in weights[: len(terms.shown)]], terms.length).each(times, terms)
    )


def _linear_map(it: Calculation) -> Term:
    if not it.reads:
        return _scalar(it.entry.args.get("value", 0))
    read = it.reads[0]
    assert read.weights is not None
    if "max" in it.entry.name:
        return call("max", it.terms(read).with_rest)
    if read.weights.tolist() == [1]:
        return it.moved(read)
    return total(it.terms(read)) if (read.weights == 1).all() else _weighted(it, read, read.weights)


def _attention(it: Calculation) -> Term:
    """The values of the keys in sight, each times its weight. The kernel keeps no weights, so they are worked out."""
    args, (query, key, value, *_) = it.entry.args, it.reads
    visible, _, added = attention.visible_keys(it.entry, it.at[:-2], it.at[-2])
    if args.get("dropout_p") or not visible.any():
        raise NoWorking
    features = _numbers(query)
    scale = 1 / math.sqrt(features.size) if args.get("scale") is None else args["scale"]
    scores = _numbers(key).reshape(-1, features.size) @ features * scale + added[visible]
    weights = np.exp(scores - scores.max())
    return _weighted(it, value, weights / weights.sum())


_FORMULAS: dict[Callable[[Calculation], Term], tuple[Rule, ...]] = {
    _elementwise: (arithmetic.elementwise, arithmetic.overwrite),
    _selection: (arithmetic.triangle, indexing.gather, indexing.concatenation),
    _scatter: (indexing.scatter,),
    _reduction: (arithmetic.reduction, arithmetic.scan, windows.max_pool),
    _softmax: (arithmetic.along_dim,),
    _sum_of_products: (arithmetic.product, windows.convolution),
    _normalized: (arithmetic.layer_norm, arithmetic.group_norm, arithmetic.batch_norm),
    _elementwise_loss: (arithmetic.elementwise_loss,),
    _class_loss: (indexing.class_loss,),
    _linear_map: (windows.linear_map,),
    _attention: (attention.attention,),
}
FORMULAS = {rule: formula for formula, rules in _FORMULAS.items() for rule in rules}
