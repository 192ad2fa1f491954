// Exact products on integer tensor cores. A value is a multiple of its column's peak / 127, and
// each slice is one signed byte of that multiple, the most significant first.

typedef signed char Byte;
struct alignas(16) Sixteen { unsigned words[4]; };

// Writes `out` as runs x padded_width x slices x run: the layout in which cuBLAS multiplies bytes.
// A warp takes 2^across columns, and each thread 16 rows. Their order within a run is immaterial.
extern "C" __global__ void cut(
    const INPUT* __restrict__ block, Index row_step, Index column_step, Index rows, Index width,
    Index padded_width, Index runs, Index run, Index across, Index slices,
    const double* __restrict__ shift, Index shift_by_row, const double* __restrict__ roots,
    const double* __restrict__ peaks, Byte* __restrict__ out
) {
    const unsigned warp = thread_number() >> 5, lane = thread_number() & 31;
    const unsigned groups = padded_width >> across, down = 32 >> across, sub = lane >> across;
    const unsigned column = (warp % groups << across) + (lane & ((1 << across) - 1));
    const unsigned top = warp / groups * 16 * down, which = top / (unsigned)run;
    if (which >= runs) return;

    // Adding 0x80 to each byte, and taking it off again, leaves every slice signed.
    const unsigned offset = 0x80808080u << (32 - 8 * slices), first = top + sub;
    unsigned codes[16];
    const bool inside = column < width;
    const double peak = inside ? peaks[column] : 0, scale = peak > 0 ? 127 * 16777216.0 / peak : 0;
    // Noise below the last slice makes rounding unbiased, even for a value that repeats.
    auto code = [&](double value, unsigned row) {
        Double rounded;
        rounded.value = value * scale + 6755399441055744.0;
        const unsigned noise = row * 0x9e3779b9u + column * 0x85ebca6bu;
        return ((unsigned)rounded.bits + offset + (noise >> 8 * slices)) ^ offset;
    };
    block += first * row_step + column * column_step;
    if (inside && first + 15 * down < rows && !roots && !shift_by_row) {
        const double column_shift = shift[column];
        const Index step = down * row_step;
        INPUT entries[16];
#pragma unroll
        for (int i = 0; i < 16; i++, block += step) entries[i] = *block;
#pragma unroll
        for (int i = 0; i < 16; i++) codes[i] = code(widened(entries[i]) - column_shift, first + i * down);
    } else {
#pragma unroll
        for (int i = 0; i < 16; i++, block += down * row_step) {
            const unsigned row = first + i * down;
            double value = 0;
            if (inside && row < rows)
                value = (widened(*block) - shift[shift_by_row ? row : column]) * (roots ? roots[row] : 1.0);
            codes[i] = code(value, row);
        }
    }

    out += (which * padded_width + column) * slices * run + (top - which * run) + 16 * sub;
#pragma unroll
    for (int slice = 0; slice < 3; slice++) {
        if (slice >= slices) break;
        const unsigned pick = (7 - slice) << 4 | (3 - slice);
        Sixteen packed;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const unsigned* four = codes + 4 * i;
            packed.words[i] = __byte_perm(
                __byte_perm(four[0], four[1], pick), __byte_perm(four[2], four[3], pick), 0x5410
            );
        }
        *(Sixteen*)(out + slice * run) = packed;
    }
}

// Adds the products of `height` columns from `first` with all those after, to the upper triangle
// of `total`. `products` is runs x (height x slices) x (span x slices).
extern "C" __global__ void add_slices(
    const int* __restrict__ products, Index runs, Index slices, Index first, Index height,
    Index span, Index width, const double* __restrict__ peaks, double* __restrict__ total
) {
    const unsigned down = (unsigned)thread_number() / (unsigned)span;
    const unsigned along = (unsigned)thread_number() % (unsigned)span;
    if (down >= height || along < down || first + along >= width) return;
    products += (down * span * slices + along) * slices;
    Index levels[5] = {};
    for (Index run = 0; run < runs; run++, products += height * span * slices * slices)
#pragma unroll
        for (int i = 0; i < 3; i++)
#pragma unroll
            for (int j = 0; j < 3; j++)
                if (i < slices && j < slices) levels[i + j] += products[i * span * slices + j];
    double sum = 0;
#pragma unroll
    for (int level = 4; level >= 0; level--) sum = sum / 256 + levels[level];
    const Index row = first + down, column = first + along;
    total[row * width + column] += sum * (peaks[row] / 127) * (peaks[column] / 127);
}
