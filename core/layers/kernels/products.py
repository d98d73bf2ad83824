"""A matrix product whose left factor is read through two lists of offsets.

Copying a convolution's patches out for BLAS costs nearly as much as multiplying them. This kernel
reads them in place, and keeps a tile of the result in vector registers, as BLAS does. The tile is
written in LLVM's portable vector types, because numba's own vectoriser keeps it in memory.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...arrays import Array
from .jit import compile_kernel

# A tile fills about two thirds of the processor's vector registers.
TILE_ROWS, TILE_COLUMNS = (10, 32) if binding.get_host_cpu_features().get("avx512f") else (6, 16)
_CHANNELWISE_DEPTH = 32  # fewer, because each term reads a whole vector of the left factor
_DEPTH = 288  # rows of the right factor at a time: a panel of them fits the first-level cache


@intrinsic(prefer_literal=True)
def _multiply_tile(
    _: Any, a: Any, rows: Any, cols: Any, b: Any, out: Any, where: Any, channelwise: Any
) -> Any:
    """Add the terms k0 to k1 of the product to the tile of `out` at (i, j).

    `where` is (i, j, k0, k1), and `channelwise` is a literal, as for `add_product`.
    """

    def generate_code(context: Any, code: Any, signature: Any, values: Any) -> None:
        a, rows, cols, b, out = (
            context.make_array(kind)(context, code, value)
            for kind, value in zip(signature.args[:5], values[:5], strict=True)
        )
        i, j, k0, k1 = cgutils.unpack_tuple(code, values[5])
        dtype = signature.args[0].dtype
        vector = ir.VectorType(context.get_value_type(dtype), TILE_COLUMNS)
        name = f"llvm.fmuladd.v{TILE_COLUMNS}f{dtype.bitwidth}"
        multiply_add = cgutils.get_or_insert_function(
            code.module, ir.FunctionType(vector, [vector] * 3), name
        )
        width = code.extract_value(b.shape, 1)

        def get_vector_pointer(matrix: Any, row: Any) -> Any:
            address = code.gep(matrix.data, [code.add(code.mul(row, width), j)])
            return code.bitcast(address, vector.as_pointer())

        def broadcast_scalar(scalar: Any) -> Any:
            first = code.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
            return code.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), TILE_COLUMNS)(None)
            )

        row_indices = [code.add(i, i.type(row)) for row in range(TILE_ROWS)]
        sources = [code.gep(a.data, [code.load(code.gep(rows.data, [n]))]) for n in row_indices]
        targets = [get_vector_pointer(out, n) for n in row_indices]
        totals = [cgutils.alloca_once_value(code, code.load(t, align=4)) for t in targets]
        with cgutils.for_range(code, k1, start=k0) as loop:
            offset = code.load(code.gep(cols.data, [loop.index]))
            right = code.load(get_vector_pointer(b, loop.index), align=4)
            for source, total in zip(sources, totals, strict=True):
                if channelwise.literal_value:
                    address = code.gep(source, [code.add(offset, j)])
                    left = code.load(code.bitcast(address, vector.as_pointer()), align=4)
                else:
                    left = broadcast_scalar(code.load(code.gep(source, [offset])))
                code.store(code.call(multiply_add, [left, right, code.load(total)]), total)
        for total, target in zip(totals, targets, strict=True):
            code.store(code.load(total), target, align=4)

    return types.void(a, rows, cols, b, out, where, channelwise), generate_code


@compile_kernel()
def add_product(
    a: Array, rows: Array, cols: Array, b: Array, out: Array, channelwise: bool
) -> None:
    """out[i, j] += sum over k of a[rows[i] + cols[k]] * b[k, j], for whole tiles of `out`.

    `channelwise` adds j to the index into `a`, as a depthwise convolution needs.
    """
    depth, width = _CHANNELWISE_DEPTH if channelwise else _DEPTH, b.shape[1]
    for k in range(0, len(cols), depth):
        stop = min(k + depth, len(cols))
        if channelwise:  # along the channels first, which are adjacent in memory
            for i in range(0, len(rows), TILE_ROWS):
                for j in range(0, width, TILE_COLUMNS):
                    _multiply_tile(a, rows, cols, b, out, (i, j, k, stop), True)  # type: ignore[call-arg]
        else:
            for j in range(0, width, TILE_COLUMNS):
                for i in range(0, len(rows), TILE_ROWS):
                    _multiply_tile(a, rows, cols, b, out, (i, j, k, stop), False)  # type: ignore[call-arg]
