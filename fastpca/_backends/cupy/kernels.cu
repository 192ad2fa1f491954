// Compiled once for each pair of types: INPUT, as the data is stored, and WORK, of the products.
//
// No kernel uses headers, shared memory or barriers, so the tests can run this file on a CPU.
// Scalars are all 64 bits wide, since CuPy checks no arguments. Steps are counted in entries.

typedef long long Index;
struct Half { unsigned short bits; };
union Single { float value; unsigned bits; };

template <typename T> __device__ inline double widened(T entry) { return (double)entry; }

__device__ inline double widened(Half entry) {
    unsigned exponent = entry.bits >> 10 & 31, fraction = entry.bits & 1023;
    Single size;
    size.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    if (exponent == 0) size.value = fraction * (1.0f / 16777216);
    return entry.bits >> 15 ? -size.value : size.value;
}

// Tensor cores may cut bits off, which would bias every product. Rounding first leaves them none.
__device__ inline float nearest_tf32(float value) {
    Single rounded;
    rounded.value = value;
    rounded.bits = (rounded.bits + 0x1000u) & 0xffffe000u;
    return rounded.value;
}

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }

// A thread takes every `lanes`-th row of one column, and neighbours read neighbouring entries.
struct Walk {
    Index lane, column;
    __device__ Walk(Index thread, Index width, Index lanes, Index by_column)
        : lane(by_column ? thread % lanes : thread / width),
          column(by_column ? thread / lanes : thread % width) {}
};

// Shifts, weighs, widens and sums a block in one read. `roots`, `gains`, `out` and `tally` may be
// null. `out` is contiguous, in the block's own order; `tally` is lanes x (sums, squares) x width.
extern "C" __global__ void widen(
    const INPUT* __restrict__ block, Index row_step, Index column_step, Index rows, Index width,
    Index lanes, Index by_column, const double* __restrict__ shift, Index shift_by_row,
    const double* __restrict__ roots, const double* __restrict__ gains, Index first_run,
    Index run_bits, Index to_tf32, WORK* __restrict__ out, double* __restrict__ tally
) {
    if (thread_number() >= lanes * width) return;
    const Walk walk(thread_number(), width, lanes, by_column);
    const double column_shift = shift_by_row ? 0.0 : shift[walk.column];
    const Index in_step = lanes * row_step, out_step = by_column ? lanes : lanes * width;
    Index row = walk.lane;
    Index place = by_column ? walk.column * rows + row : row * width + walk.column;
    block += row * row_step + walk.column * column_step;
    double sum = 0, squares = 0, some_squares = 0;

    auto take = [&](INPUT entry) {
        const double root = roots ? roots[row] : 1.0;
        double value = (widened(entry) - (shift_by_row ? shift[row] : column_shift)) * root;
        sum += root * value;
        some_squares += value * value;
        if (gains) value *= gains[(unsigned)(first_run + (row >> run_bits)) % GAINS];
        if (out) out[place] = to_tf32 ? (WORK)nearest_tf32((float)value) : (WORK)value;
        row += lanes;
        place += out_step;
    };
#pragma unroll 1
    while (row + 7 * lanes < rows) {
        // Eight loads go out before any is used, which hides the memory's latency.
        INPUT entries[8];
#pragma unroll
        for (int i = 0; i < 8; i++, block += in_step) entries[i] = *block;
#pragma unroll
        for (int i = 0; i < 8; i++) take(entries[i]);
        squares += some_squares;
        some_squares = 0;
    }
#pragma unroll 1
    for (; row < rows; block += in_step) take(*block);
    if (tally && walk.lane < rows) {
        tally[2 * walk.lane * width + walk.column] += sum;
        tally[(2 * walk.lane + 1) * width + walk.column] += squares + some_squares;
    }
}

// The weighted sum, the weight, the least and the greatest of the entries that are not NaN.
// `out` is 4 x width x lanes.
extern "C" __global__ void observe(
    const INPUT* __restrict__ block, Index row_step, Index column_step, Index rows, Index width,
    Index lanes, Index by_column, const double* __restrict__ weights, double infinity,
    double* __restrict__ out
) {
    if (thread_number() >= lanes * width) return;
    const Walk walk(thread_number(), width, lanes, by_column);
    double sum = 0, total = 0, low = infinity, high = -infinity;
    for (Index row = walk.lane; row < rows; row += lanes) {
        const double value = widened(block[row * row_step + walk.column * column_step]);
        const double weight = weights ? weights[row] : 1.0;
        if (value != value) continue;
        sum += weight * value;
        total += weight;
        low = value < low ? value : low;
        high = value > high ? value : high;
    }
    out += walk.column * lanes + walk.lane;
    out[0] = sum;
    out[width * lanes] = total;
    out[2 * width * lanes] = low;
    out[3 * width * lanes] = high;
}

// Adds `runs` products of `size` entries to `slices` float64 totals, in turn, and undoes their gains.
extern "C" __global__ void add_runs(
    const WORK* __restrict__ products, Index runs, Index size, const double* __restrict__ undo,
    Index first_run, Index slices, double* __restrict__ totals
) {
    const Index place = thread_number();
    if (place >= slices * size) return;
    double sum = 0;
    for (Index run = place / size, entry = place % size; run < runs; run += slices)
        sum += products[run * size + entry] * (undo ? undo[(first_run + run) % GAINS] : 1.0);
    totals[place] += sum;
}

// Copies a square matrix's upper triangle to its lower one.
extern "C" __global__ void mirror(double* matrix, Index width) {
    const Index row = thread_number() / width, column = thread_number() % width;
    if (row < width && column < row) matrix[row * width + column] = matrix[column * width + row];
}

// Adds CSR rows to zeroed dense ones, with 32 threads a row. Only duplicate entries collide.
extern "C" __global__ void densify(
    const INPUT* __restrict__ entries, const int* __restrict__ columns, Index long_columns,
    const Index* __restrict__ starts, Index rows, Index width, WORK* out
) {
    const Index row = thread_number() / 32;
    if (row >= rows) return;
    for (Index i = starts[row] + thread_number() % 32; i < starts[row + 1]; i += 32) {
        // A 64-bit index is read by its low half.
        const Index column = columns[long_columns ? 2 * i : i];
        atomicAdd(out + row * width + column, (WORK)widened(entries[i]));
    }
}
