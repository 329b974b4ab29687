// Makes a CUDA kernel's source compile as C++. Its threads run as the fibers of driver.cpp.
#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
// The driver poisons this section before each block.
#define __shared__ static __attribute__((section("shared_memory")))
#define memcpy __builtin_memcpy

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void emulated_barrier(int line);
unsigned long long emulated_shuffle(unsigned long long bits, int distance, int line);
extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));
char* shared_start() { return __start_shared_memory; }
char* shared_stop() { return __stop_shared_memory; }

#define ONE(name) double name(double); float name##f(float);
#define TWO(name) double name(double, double); float name##f(float, float);
ONE(fabs) ONE(sqrt) ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(sin) ONE(cos) ONE(tan)
ONE(log) ONE(log2) ONE(log10) ONE(log1p) ONE(asinh) ONE(acosh) TWO(copysign) TWO(pow) TWO(hypot) TWO(fmod)
double fma(double, double, double);
float fmaf(float, float, float);
}

template <class T> T shuffled(T value, int distance, int line) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulated_shuffle(bits, distance, line);
  memcpy(&value, &bits, sizeof value);
  return value;
}
#define __syncthreads() emulated_barrier(__LINE__)
#define __syncwarp() shuffled(0, 0, __LINE__)
#define __popc __builtin_popcount
#define __shfl_xor_sync(mask, value, distance) shuffled(value, distance, __LINE__)

template <class T> T atomicAdd(T* place, T addend) {
  T old = *place;
  *place = old + addend;
  return old;
}

// The hardware's instruction for floats is RED.ADD.F32.FTZ, which flushes subnormal operands and results to zero.
static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
static float atomicAdd(float* place, float addend) {
  float old = *place;
  *place = flushed(flushed(old) + flushed(addend));
  return old;
}

static unsigned atomicCAS(unsigned* place, unsigned expected, unsigned value) {
  unsigned old = *place;
  if (old == expected) *place = value;
  return old;
}
