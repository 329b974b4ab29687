// Stands in for libcuda and libcublas, so that tenfold's real host code runs without a GPU. For x86-64 Linux.
//
// Blocks run one at a time, since no kernel waits for another block. Launches take turns at running blocks and threads
// forwards, backwards and shuffled. New memory is poisoned, and ends within 16 bytes of a page that faults.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <complex>
#include <cstdint>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, LAUNCH_FAILED = 719 };
enum { DEVICE_UNAVAILABLE = 46, NOT_SUPPORTED = 801 };
constexpr int THREADS = 256, WARP = 32;
constexpr size_t PAGE = 4096, STACK = 1 << 18;
struct Index { unsigned x; };
using Kernel = void (*)(const void* words);

extern "C" {
Index threadIdx, blockIdx;
const char* (*library_of)(const void* cubin);  // the tests compile the cubin's source with g++
size_t capacity = size_t(1) << 34, used, waits, products, last_stream_waited_for;
size_t device_count = 1, first_architecture = 90, first_is_busy, reports_pools = 1, makes_pools = 1;
void switch_stack(void** from, void* to);
}

asm(".text\nswitch_stack:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret\n");

namespace {
enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };
struct Fiber { void* top; State state; int line, distance; uint64_t sent, received; };
struct Module { Kernel kernel; char *start, *stop; bool synchronises; };
Fiber fibers[THREADS];
void* scheduler;
Kernel running;
const void* arguments;
std::map<uintptr_t, size_t> allocations;
thread_local int contexts;

void yield(State state, int line) {
  Fiber& own = fibers[threadIdx.x];
  own.state = state, own.line = line;
  switch_stack(&own.top, scheduler);
}

void begin() { running(arguments), yield(DONE, 0); }

bool all_at(int first, int count, State state) {
  auto agrees = [&](Fiber& each) { return each.state == state && each.line == fibers[first].line; };
  return std::all_of(fibers + first, fibers + first + count, agrees);
}

// Each warp runs as far as it can before the next starts, which is what a missing barrier cannot survive.
bool run_block(const std::vector<unsigned>& warps, const std::vector<unsigned>& lanes) {
  static char* stacks = (char*)mmap(0, STACK * THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int thread = 0; thread < THREADS; thread++) {
    void** top = (void**)(stacks + STACK * (thread + 1) - 192 * thread) - 8;
    top[6] = (void*)begin;
    fibers[thread] = {top, READY};
  }
  while (true) {
    for (unsigned warp : warps) {
      Fiber* own = fibers + warp * WARP;
      while (true) {
        for (unsigned lane : lanes) threadIdx.x = warp * WARP + lane, switch_stack(&scheduler, own[lane].top);
        if (!all_at(warp * WARP, WARP, AT_SHUFFLE)) break;
        for (int lane = 0; lane < WARP; lane++) own[lane].received = own[(lane ^ own[lane].distance) % WARP].sent;
      }
    }
    if (!all_at(0, THREADS, AT_BARRIER)) return all_at(0, THREADS, DONE);
  }
}

std::vector<unsigned> order(unsigned count, unsigned turn) {
  std::vector<unsigned> places(count);
  std::iota(places.begin(), places.end(), 0);
  if (turn % 3 == 1) std::reverse(places.begin(), places.end());
  if (turn % 3 == 2) std::shuffle(places.begin(), places.end(), std::mt19937(turn));
  return places;
}

size_t rounded(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

bool is_allocated(uintptr_t address, size_t count) {
  auto after = allocations.upper_bound(address);
  return after != allocations.begin() && address + count <= std::prev(after)->first + std::prev(after)->second;
}

int succeed() { return OK; }
int in_context() { return contexts ? OK : INVALID_CONTEXT; }
template <int number> int give(int* result) { return *result = number, OK; }
int give_handle(void** result) { return *result = &capacity, OK; }
int give_name(char* name) { return strcpy(name, "Emulated CUDA"), OK; }
int give_count(int* result) { return *result = device_count, OK; }
int give_device(int* result, int number) { return *result = number, OK; }
int give_attribute(int* result, int which, int device) {
  int architecture = device ? 90 : first_architecture;
  return *result = which == 75 ? architecture / 10 : which == 76 ? architecture % 10 : which == 115 && reports_pools, OK;
}
int give_context(void** result, int device) { return !device && first_is_busy ? DEVICE_UNAVAILABLE : give_handle(result); }
int make_pool(void** result) { return makes_pools ? give_handle(result) : NOT_SUPPORTED; }
int locate(int* result, int which, uintptr_t address) {
  return *result = 0, which == 9 && is_allocated(address, 1) ? OK : INVALID_VALUE;
}
int wait_for_stream(size_t stream) { return last_stream_waited_for = stream, in_context(); }
int push() { return contexts++, OK; }
int pop() { return contexts--, OK; }
int wait_for_event() { return waits++, in_context(); }
int memory_left(size_t* left, size_t* total) { return *left = capacity - used, *total = capacity, in_context(); }

int allocate(uintptr_t* result, size_t count) {
  if (!contexts) return INVALID_CONTEXT;
  if (count > capacity - used) return OUT_OF_MEMORY;
  size_t pages = rounded(count, PAGE);
  char* first = (char*)mmap(0, pages + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  mprotect(first + pages, PAGE, PROT_NONE);
  memset(first, 0xFF, std::min(pages, size_t(1) << 26));
  allocations[*result = uintptr_t(first + pages - rounded(count, 16))] = count;
  return used += count, OK;
}

int release(uintptr_t address) {
  size_t count = allocations.at(address);
  munmap((void*)(address / PAGE * PAGE), rounded(count, PAGE) + PAGE);
  return allocations.erase(address), used -= count, in_context();
}

int upload(uintptr_t to, void* from, size_t count) {
  return is_allocated(to, count) ? (memcpy((void*)to, from, count), in_context()) : INVALID_VALUE;
}
int download(void* to, uintptr_t from, size_t count) {
  return is_allocated(from, count) ? (memcpy(to, (void*)from, count), in_context()) : INVALID_VALUE;
}
int copy(uintptr_t to, uintptr_t from, size_t count) {
  return is_allocated(from, count) ? upload(to, (void*)from, count) : INVALID_VALUE;
}
int fill(uintptr_t to, unsigned char byte, size_t count) {
  return is_allocated(to, count) ? (memset((void*)to, byte, count), in_context()) : INVALID_VALUE;
}

int load_module(Module** result, const void* cubin) {
  void* library = dlopen(library_of(cubin), RTLD_NOW);
  if (!library) return INVALID_VALUE;
  auto bound = [&](const char* name) { return ((char* (*)())dlsym(library, name))(); };
  *result = new Module{(Kernel)dlsym(library, "enter"), bound("shared_start"), bound("shared_stop"),
                       dlsym(library, "synchronises") != nullptr};
  return in_context();
}
int find_function(Module** result, Module* module) { return *result = module, in_context(); }

int launch(Module* module, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned, unsigned, unsigned,
           void*, void** parameters) {
  static unsigned turn;
  if (!contexts || !blocks || y != 1 || z != 1 || threads != THREADS) return INVALID_VALUE;
  running = module->kernel, arguments = parameters[0], turn++;
  auto warps = order(THREADS / WARP, turn), lanes = order(WARP, turn), all = order(THREADS, turn);
  for (unsigned block : order(blocks, turn)) {
    blockIdx.x = block;
    std::fill(module->start, module->stop, 0xFF);
    if (module->synchronises && !run_block(warps, lanes)) return LAUNCH_FAILED;
    if (!module->synchronises) for (unsigned thread : all) threadIdx.x = thread, running(arguments);
  }
  return OK;
}

const std::map<std::string, void*> FUNCTIONS = {
    {"cuInit", (void*)succeed}, {"cuDriverGetVersion", (void*)give<13000>}, {"cuDeviceGetCount", (void*)give_count},
    {"cuDeviceGet", (void*)give_device}, {"cuDeviceGetName", (void*)give_name},
    {"cuDeviceGetAttribute", (void*)give_attribute}, {"cuDevicePrimaryCtxRetain", (void*)give_context},
    {"cuCtxPushCurrent", (void*)push}, {"cuCtxPopCurrent", (void*)pop}, {"cuCtxSynchronize", (void*)in_context},
    {"cuMemPoolCreate", (void*)make_pool}, {"cuMemPoolSetAttribute", (void*)succeed},
    {"cuMemPoolTrimTo", (void*)succeed}, {"cuMemGetInfo", (void*)memory_left},
    {"cuMemAllocFromPoolAsync", (void*)allocate}, {"cuMemFreeAsync", (void*)release}, {"cuMemcpyHtoD", (void*)upload},
    {"cuMemcpyDtoH", (void*)download}, {"cuMemsetD8Async", (void*)fill}, {"cuStreamSynchronize", (void*)wait_for_stream},
    {"cuEventCreate", (void*)give_handle}, {"cuEventRecord", (void*)in_context}, {"cuEventDestroy", (void*)succeed},
    {"cuStreamWaitEvent", (void*)wait_for_event}, {"cuModuleLoadData", (void*)load_module},
    {"cuModuleGetFunction", (void*)find_function}, {"cuModuleUnload", (void*)in_context},
    {"cuLaunchKernel", (void*)launch}, {"cuMemAlloc", (void*)allocate}, {"cuMemFree", (void*)release},
    {"cuMemcpyDtoDAsync", (void*)copy}, {"cuPointerGetAttribute", (void*)locate},
};

struct Bfloat16 {
  uint16_t bits;
  operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
};
struct Matrix { void* data; int is_transposed; int64_t leading, stride; };

template <class In, class Out> int multiply(Matrix a, Matrix b, Matrix c, int m, int n, int k, int batch, void* alpha) {
  auto at = [](Matrix x, int each, int row, int column) {
    return each * x.stride + (x.is_transposed ? row * x.leading + column : column * x.leading + row);
  };
  for (int each = 0; each < batch; each++)
    for (int column = 0; column < n; column++)
      for (int row = 0; row < m; row++) {
        Out total = 0;
        for (int i = 0; i < k; i++) total += Out(((In*)a.data)[at(a, each, row, i)]) * Out(((In*)b.data)[at(b, each, i, column)]);
        ((Out*)c.data)[at(c, each, row, column)] = total * *(Out*)alpha;
      }
  return products++, OK;
}
}  // namespace

extern "C" {
void emulated_barrier(int line) { yield(AT_BARRIER, line); }

uint64_t emulated_shuffle(uint64_t bits, int distance, int line) {
  Fiber& own = fibers[threadIdx.x];
  own.sent = bits, own.distance = distance;
  return yield(AT_SHUFFLE, line), own.received;
}

int cuGetProcAddress_v2(const char* name, void** function) {
  auto found = FUNCTIONS.find(name);
  return *function = found == FUNCTIONS.end() ? nullptr : found->second, OK;
}

int cublasCreate_v2(void** handle) { return give_handle(handle), in_context(); }

int cublasGemmStridedBatchedEx(void*, int turn_a, int turn_b, int m, int n, int k, void* alpha, void* a, int a_type,
                               int a_leading, int64_t a_stride, void* b, int b_type, int b_leading, int64_t b_stride,
                               void*, void* c, int c_type, int c_leading, int64_t c_stride, int batch, int compute) {
  bool fits = a_leading >= (turn_a ? k : m) && b_leading >= (turn_b ? n : k) && c_leading >= m;
  bool is_half = a_type == 2 || a_type == 14, is_double = a_type == 1 || a_type == 5;
  if (!contexts || !fits || a_type != b_type || c_type != (is_half ? 0 : a_type) || compute != (is_double ? 70 : 68)) return 7;
  using std::complex;
  auto run = a_type == 0 ? multiply<float, float> : a_type == 1 ? multiply<double, double>
           : a_type == 2 ? multiply<_Float16, float> : a_type == 14 ? multiply<Bfloat16, float>
           : a_type == 4 ? multiply<complex<float>, complex<float>> : multiply<complex<double>, complex<double>>;
  return run({a, turn_a, a_leading, a_stride}, {b, turn_b, b_leading, b_stride}, {c, 0, c_leading, c_stride}, m, n, k, batch, alpha);
}
}
