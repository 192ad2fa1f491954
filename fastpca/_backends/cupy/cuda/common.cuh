// Each file here is compiled after this one, once for each pair of types: INPUT, as the data is
// stored, and WORK, of what is written.
//
// No kernel uses headers, shared memory or barriers, so the tests can run them on a CPU.
// Scalars are all 64 bits wide, since CuPy checks no arguments. Steps are counted in entries.

typedef long long Index;
typedef unsigned long long Bits;
struct Half { unsigned short bits; };
union Single { float value; unsigned bits; };
union Double { double value; Bits bits; };

template <typename T> __device__ inline double widened(T entry) { return (double)entry; }
__device__ inline void store(double* place, double value) { *place = value; }

#ifdef __CUDA_ARCH__
// CuPy compiles with -ftz=true, under which a plain cast turns tiny float32 values into zero.
__device__ inline double widened(float entry) {
    double value;
    asm("cvt.f64.f32 %0, %1;" : "=d"(value) : "f"(entry));
    return value;
}

__device__ inline void store(float* place, double value) {
    float entry;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(entry) : "d"(value));
    *place = entry;
}

__device__ inline double widened(Half entry) {
    double value;
    asm("cvt.f64.f16 %0, %1;" : "=d"(value) : "h"(entry.bits));
    return value;
}
#else
inline void store(float* place, double value) { *place = (float)value; }

inline double widened(Half entry) {
    unsigned exponent = entry.bits >> 10 & 31, fraction = entry.bits & 1023;
    Single size;
    size.bits = (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    if (exponent == 0) size.value = fraction * (1.0f / 16777216);
    return entry.bits >> 15 ? -size.value : size.value;
}
#endif

__device__ inline Index thread_number() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }
