"""Rewrite an MLIR module so that it carries the number of its first failed check to an output."""

from typing import Any

import numpy as np

from .._errors import UnsupportedError

MARK = "pyjaxckpt.failed_check"  # a custom call, which no finished module has


def with_failure_output(ir: Any, hlo: Any, module: Any) -> None:
    """Take the marks out, and have `main` give the first as its last result.

    `ir` and `hlo` are MLIR's Python modules.
    """
    with ir.Location.unknown():
        _Threader(ir, hlo, module).rewrite()


class _Threader:
    """Passes the failure so far through each function, loop and branch that can change it."""

    def __init__(self, ir: Any, hlo: Any, module: Any) -> None:
        self._ir = ir
        self._hlo = hlo
        self._type = ir.RankedTensorType.get([], ir.IntegerType.get_signless(32))
        operations = (view.operation for view in module.body)
        self._functions = {
            op.attributes["sym_name"].value: op for op in operations if op.name == "func.func"
        }
        self._failing: dict[str, bool] = {}

    def rewrite(self) -> None:
        for name in [name for name in self._functions if self._function_can_fail(name)]:
            function = self._functions[name]
            block = function.regions[0].blocks[0]
            if name == "main":
                with self._ir.InsertionPoint.at_block_begin(block):
                    start = self._zero()
                end = _last_of(block)
                end.operands[len(end.operands) - 1] = self._through(block, start)
            else:
                self._pass_through(block, block.add_argument(self._type, function.location))
                self._widen_signature(function)

    def _function_can_fail(self, name: str) -> bool:
        if name not in self._failing:
            self._failing[name] = self._can_fail(self._functions[name])
        return self._failing[name]

    def _can_fail(self, op: Any) -> bool:
        if op.name == "func.call":
            return self._function_can_fail(op.attributes["callee"].value)
        blocks = (block for region in op.regions for block in region.blocks)
        return _is_mark(op) or any(self._can_fail(inner.operation) for b in blocks for inner in b)

    def _zero(self) -> Any:
        return self._hlo.constant(self._ir.DenseElementsAttr.get(np.zeros((), np.int32)))

    def _pass_through(self, block: Any, failure: Any) -> None:
        """Have a block give the failure after its other results."""
        end = _last_of(block)
        self._widened(end, [self._through(block, failure)], [])
        end.erase()

    def _through(self, block: Any, failure: Any) -> Any:
        for op in [view.operation for view in block if self._can_fail(view.operation)]:
            if _is_mark(op):
                with self._ir.InsertionPoint(op):
                    equal = self._hlo.ComparisonDirectionAttr.get("EQ")
                    is_first = self._hlo.compare(failure, self._zero(), equal)
                    failure = self._hlo.select(is_first, op.operands[0], failure)
            else:
                failure = self._replacement(op, failure).results[-1]
            op.erase()
        return failure

    def _replacement(self, op: Any, failure: Any) -> Any:
        is_branch = op.name in ("stablehlo.case", "stablehlo.if")
        if not is_branch and op.name not in ("func.call", "stablehlo.while"):
            raise UnsupportedError(f"it has a check inside {op.name}, which cannot report one.")
        new = self._widened(op, [] if is_branch else [failure], [self._type])
        for old_result, new_result in zip(op.results, new.results):
            old_result.replace_all_uses_with(new_result)
        for old_region, region in zip(op.regions, new.regions):
            old_region.blocks[0].append_to(region)
        blocks = [region.blocks[0] for region in new.regions]
        if is_branch:
            for block in blocks:
                self._pass_through(block, failure)
        elif blocks:
            self._thread_loop(new, *blocks)
        return new

    def _thread_loop(self, loop: Any, condition: Any, body: Any) -> None:
        if any(self._can_fail(view.operation) for view in condition):
            raise UnsupportedError("it has a check in a loop's condition. Move it into the body.")
        failure = condition.add_argument(self._type, loop.location)
        end = _last_of(condition)
        # The values after a failure are poisoned, and might keep the loop going for ever.
        with self._ir.InsertionPoint(end):
            equal = self._hlo.ComparisonDirectionAttr.get("EQ")
            is_sound = self._hlo.compare(failure, self._zero(), equal)
            end.operands[0] = self._hlo.and_(end.operands[0], is_sound)
        self._pass_through(body, body.add_argument(self._type, loop.location))

    def _widened(self, op: Any, operands: list[Any], results: list[Any]) -> Any:
        """A copy of an operation, before it, with more operands and results and empty regions."""
        return self._ir.Operation.create(
            op.name,
            results=[*(result.type for result in op.results), *results],
            operands=[*op.operands, *operands],
            attributes={name: op.attributes[name] for name in _names_of(op.attributes)},
            regions=len(op.regions),
            ip=self._ir.InsertionPoint(op),
        ).operation

    def _widen_signature(self, function: Any) -> None:
        ir = self._ir
        attributes = function.attributes
        old = ir.FunctionType(ir.TypeAttr(attributes["function_type"]).value)
        new = ir.FunctionType.get([*old.inputs, self._type], [*old.results, self._type])
        attributes["function_type"] = ir.TypeAttr.get(new)
        for name in {"arg_attrs", "res_attrs"} & set(_names_of(attributes)):
            attributes[name] = ir.ArrayAttr.get([*attributes[name], ir.DictAttr.get({})])


def _names_of(attributes: Any) -> list[str]:
    return [attributes[index].name for index in range(len(attributes))]


def _is_mark(op: Any) -> bool:
    is_call = op.name == "stablehlo.custom_call"
    return bool(is_call and op.attributes["call_target_name"].value == MARK)


def _last_of(block: Any) -> Any:
    return block.operations[len(block.operations) - 1].operation
