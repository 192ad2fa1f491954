"""The card's ceilings, and the alternatives that the backend's choices rest on."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from scipy import linalg

from benchmarks.gpu.measure import noise, rate, timed


def ceilings(tiny):
    import cupy
    import cupyx

    from fastpca._backends.cupy import blas
    from fastpca._backends.cupy.card import card

    size, side = (1 << 16, 64) if tiny else (1 << 30, 8192)

    def describe():
        runtime = cupy.cuda.runtime
        name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        facts = {"name": name, "bytes": runtime.memGetInfo()[1], "cupy": cupy.__version__}
        return {**facts, "devices": runtime.getDeviceCount(), **card()._asdict()}

    def gemm(dtype, tf32):
        square, out = noise(side, side, dtype), cupy.empty(side * side, dtype)
        work = partial(blas.multiply_runs, square, square, side, out, tf32)
        return rate(work, 2 * side**3, "TFLOP/s")

    yield "card", describe
    device, pinned = cupy.zeros(size, np.uint8), cupyx.empty_pinned(size, np.uint8)
    pageable = np.ones(size, np.uint8)

    def packed(threads):
        with ThreadPoolExecutor(threads) as pool:
            pieces = np.split(pinned, threads), np.split(pageable, threads)
            return rate(lambda: list(pool.map(np.copyto, *pieces)), size, "GB/s")

    def registered():
        cupy.cuda.runtime.hostRegister(pageable.ctypes.data, size, 0)
        try:
            device.set(pageable)
            cupy.cuda.runtime.deviceSynchronize()
        finally:
            cupy.cuda.runtime.hostUnregister(pageable.ctypes.data)

    yield "device copy, read and written", partial(rate, device.copy, 2 * size, "GB/s")
    yield "gemm float64", partial(gemm, np.float64, False)
    yield "gemm float32", partial(gemm, np.float32, False)
    yield "gemm tf32", partial(gemm, np.float32, True)
    yield "upload pinned", partial(rate, partial(device.set, pinned), size, "GB/s")
    yield "upload pageable", partial(rate, partial(device.set, pageable), size, "GB/s")
    yield "upload asarray", partial(rate, partial(cupy.asarray, pageable), size, "GB/s")
    yield "download pageable", partial(rate, device.get, size, "GB/s")
    for threads in (1, 4, 8, 16):
        yield f"pack pinned, {threads} thread(s)", partial(packed, threads)
    yield "upload hostRegister", partial(rate, registered, size, "GB/s")


def squares(tiny):
    """Ways to form blockᵀ·block. Every rate counts rows·d² operations, as a syrk needs."""
    import cupy

    from fastpca._backends.cupy import blas

    def compare(width, entries, dtype, order):
        rows = max(1024, entries // width // 1024 * 1024)
        block, out = noise(rows, width, dtype, order), cupy.zeros((width, width), dtype)
        runs, one = cupy.empty(rows // 1024 * width**2, dtype), np.ones(1, dtype)
        syrk = cupy.cuda.cublas.dsyrk if dtype == "float64" else cupy.cuda.cublas.ssyrk

        def syrks(height):
            for start in range(0, rows, height):
                piece = block[start : start + height]
                syrk(
                    cupy.cuda.device.get_cublas_handle(),
                    *(0, int(order == "F"), width, len(piece), one.ctypes.data, piece.data.ptr),
                    *(rows if order == "F" else width, one.ctypes.data, out.data.ptr, width),
                )

        ways = {
            "syrk": partial(syrks, rows),
            "syrk by 8192 rows": partial(syrks, 8192),
            "gemm": partial(blas.multiply, block.T, block, out, add=True),
            "batched gemm": partial(blas.multiply_runs, block, block, 1024, runs),
        }
        rates = {name: rate(way, rows * width**2, "TFLOP/s") for name, way in ways.items()}
        return {"rows": rows, "TFLOP/s": {name: each["TFLOP/s"] for name, each in rates.items()}}

    widths = [5] if tiny else [16, 64, 128, 256, 385, 512, 768, 1024, 2048, 4096]
    sizes = [1 << 13] if tiny else [1 << 25, 1 << 22]
    for entries, order, dtype, width in product(sizes, "CF", ["float64", "float32"], widths):
        name = f"d={width} {dtype} {order} order, {entries} entries"
        yield name, partial(compare, width, entries, dtype, order)


def column_sums(tiny):
    import cupy

    from fastpca._backends.cupy import blas, sums

    def compare(width, order):
        rows = (1 << 12 if tiny else 1 << 25) // width
        block, shift = noise(rows, width, np.float64, order), cupy.zeros(width)
        tally, out = sums.Tally(width), cupy.empty(block.size)
        bordered = noise(rows, width + 1, np.float64, order)
        ways = {
            "sum(axis=0)": partial(block.sum, axis=0),
            "product with ones": partial(blas.column_sums, block),
            "our kernel, sums only": partial(sums.widen, block, shift, tally=tally),
            "our kernel, widening too": partial(sums.widen, block, shift, tally=tally, out=out),
            "syrk": partial(blas.add_upper_square, block, cupy.zeros((width,) * 2)),
            "syrk with one more column": partial(
                blas.add_upper_square, bordered, cupy.zeros((width + 1,) * 2)
            ),
        }
        seconds = {name: timed(way, repeats=2)[1] for name, way in ways.items()}
        return {"bytes": block.nbytes, "seconds": seconds}

    for width, order in product([8] if tiny else [16, 128, 1024], "CF"):
        yield f"d={width} {order} order", partial(compare, width, order)


def factorisations(tiny):
    import cupy
    import cupyx

    def failing(factorise, matrix, mode):
        try:
            with cupyx.errstate(linalg=mode):
                result = factorise(cupy.asarray(matrix))
        except np.linalg.LinAlgError as error:
            return {"raised": str(error)}
        first = result[0] if isinstance(result, tuple) else result
        return {"raised": None, "finite": bool(cupy.isfinite(first).all())}

    def eigh(size, dtype):
        host = np.random.default_rng(0).standard_normal((size, size), dtype)
        matrix = cupy.asarray(host := host + host.T)
        seconds = {"gpu": timed(partial(cupy.linalg.eigh, matrix), repeats=2)[1]}
        if size <= 2048:  # Beyond that, the CPU would use up the time allowed.
            seconds["cpu"] = timed(partial(linalg.eigh, host, driver="evd"), repeats=1)[1]
        return {"seconds": seconds}

    sizes = [16] if tiny else [64, 128, 256, 512, 1024, 2048, 4096, 8192]
    for size, dtype in product(sizes, ["float64", "float32"]):
        yield f"eigh d={size} {dtype}", partial(eigh, size, dtype)
    for mode in ("ignore", "raise"):
        indefinite, gappy = np.diag([1.0, -1.0]), np.full((64, 64), np.nan)
        yield (
            f"cholesky indefinite, {mode}",
            partial(failing, cupy.linalg.cholesky, indefinite, mode),
        )
        yield f"eigh NaN, {mode}", partial(failing, cupy.linalg.eigh, gappy, mode)
