// Kernels on CSR rows. Atomic sums arrive in any order, so their last bits vary between runs.

struct Csr {
    const INPUT* entries;
    const int* columns;
    Index long_columns;
    __device__ double value(Index i) const { return widened(entries[i]); }
    // A 64-bit index is read by its low half.
    __device__ Index column(Index i) const { return columns[i << long_columns]; }
};

__device__ inline float exchanged(float* place, float entry) { return atomicExch(place, entry); }

__device__ inline double exchanged(double* place, double entry) {
    Double given, found;
    given.value = entry;
    found.bits = atomicExch((Bits*)place, given.bits);
    return found.value;
}

// Adds the rows to zeroed dense ones, with 32 threads a row.
extern "C" __global__ void densify(
    const INPUT* entries, const int* columns, Index long_columns, const Index* starts, Index rows,
    Index width, WORK* out
) {
    const Csr csr{entries, columns, long_columns};
    const Index row = thread_number() / 32;
    if (row >= rows) return;
    for (Index i = starts[row] + thread_number() % 32; i < starts[row + 1]; i += 32) {
        // Only duplicates collide. atomicAdd would turn tiny float32 values into zero.
        WORK* place = out + row * width + csr.column(i);
        WORK entry;
        store(&entry, csr.value(i));
        for (double found; (found = widened(exchanged(place, entry))) != 0;)
            store(&entry, found + widened(exchanged(place, (WORK)0)));
    }
}

// Counts each column's stored entries, and sums them and their squares about a shift. `out` is
// copies x (3 x width + 1); the last of each copy counts entries that repeat or are out of order.
extern "C" __global__ void survey(
    const INPUT* entries, const int* columns, Index long_columns, const Index* starts, Index rows,
    Index width, const double* __restrict__ shift, Index copies, double* out
) {
    const Csr csr{entries, columns, long_columns};
    const Index row = thread_number() / 32;
    if (row >= rows) return;
    out += row % copies * (3 * width + 1);
    for (Index i = starts[row] + thread_number() % 32; i < starts[row + 1]; i += 32) {
        const Index column = csr.column(i);
        const double value = csr.value(i) - shift[column];
        atomicAdd(out + column, 1.0);
        atomicAdd(out + width + column, value);
        atomicAdd(out + 2 * width + column, value * value);
        if (i > starts[row] && csr.column(i - 1) >= column) atomicAdd(out + 3 * width, 1.0);
    }
}

// Adds the outer product of each sorted row to the upper triangle of `total`, off its diagonal.
extern "C" __global__ void add_pairs(
    const INPUT* entries, const int* columns, Index long_columns, const Index* starts, Index rows,
    Index width, double* total
) {
    const Csr csr{entries, columns, long_columns};
    const Index row = thread_number() / 32;
    if (row >= rows) return;
    for (Index i = starts[row], end = starts[row + 1]; i < end; i++)
        for (Index j = i + 1 + thread_number() % 32; j < end; j += 32)
            atomicAdd(total + csr.column(i) * width + csr.column(j), csr.value(i) * csr.value(j));
}

// out = rows @ matrix + bias, with a thread for each of the `count` results of each row.
extern "C" __global__ void sparse_times(
    const INPUT* entries, const int* columns, Index long_columns, const Index* starts, Index rows,
    Index count, const double* __restrict__ matrix, const double* __restrict__ bias, WORK* out
) {
    const Csr csr{entries, columns, long_columns};
    const Index row = thread_number() / count, result = thread_number() % count;
    if (row >= rows) return;
    double sum = 0;
#pragma unroll 4
    for (Index i = starts[row], end = starts[row + 1]; i < end; i++)
        sum += csr.value(i) * matrix[csr.column(i) * count + result];
    store(out + thread_number(), sum + bias[result]);
}

// total += transpose(rows) @ scores, with the same threads.
extern "C" __global__ void add_transposed(
    const INPUT* entries, const int* columns, Index long_columns, const Index* starts, Index rows,
    Index count, const double* __restrict__ scores, double* total
) {
    const Csr csr{entries, columns, long_columns};
    const Index row = thread_number() / count, result = thread_number() % count;
    if (row >= rows) return;
    const double score = scores[thread_number()];
    for (Index i = starts[row], end = starts[row + 1]; i < end; i++)
        atomicAdd(total + csr.column(i) * count + result, csr.value(i) * score);
}
