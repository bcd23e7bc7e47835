// Stands in for cuda/platform.cuh, so that a CPU compiler and its sanitizers can run the CUDA
// kernels: one thread for each CUDA thread, and barriers where a block or a warp meets. It says
// nothing about launches, streams or speed.
#define HANDZOO_CUDA_PLATFORM

#include <pthread.h>

#include <cassert>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <type_traits>
#include <vector>

#define __device__
#define __global__
#define __launch_bounds__(...)

namespace handzoo {

struct alignas(16) float4 {
  float x, y, z, w;
};

using Half = _Float16;

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float x) {
    uint32_t wide;
    std::memcpy(&wide, &x, 4);
    bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  explicit operator float() const {
    const uint32_t wide = uint32_t(bits) << 16;
    float x;
    std::memcpy(&x, &wide, 4);
    return x;
  }
  uint16_t bits;
};

constexpr bool kBFloat16TensorCores = true;

// A GPU this small makes small tests fill their blocks and overflow their shared memory.
inline int multiprocessors() { return 1; }
inline int shared_limit() { return 64 * 1024; }

struct Index {
  unsigned x;
};
inline thread_local Index threadIdx, blockIdx, gridDim;

namespace shim {

// Two barriers in turn. With one, ThreadSanitizer would order a thread that wakes late after all
// that the others did on their way to the next meeting, and so miss races.
struct Meeting {
  void reset(int threads) {
    for (pthread_barrier_t& barrier : barriers) pthread_barrier_init(&barrier, nullptr, threads);
  }
  void wait(int& turn) { pthread_barrier_wait(&barriers[turn ^= 1]); }

  pthread_barrier_t barriers[2];
};

struct Warp : Meeting {
  float values[2][32];
};

inline thread_local int block_turn, warp_turn;
inline Meeting block;
inline Warp warps[32];
inline float* shared;

inline int lane() { return threadIdx.x % 32; }
inline Warp& warp() { return warps[threadIdx.x / 32]; }

// Returns every lane's value. Two buffers in turn save a second barrier.
inline const float* exchange(float x) {
  float* values = warp().values[warp_turn];
  values[lane()] = x;
  warp().wait(warp_turn);
  return values;
}

}  // namespace shim

inline float* shared_memory() { return shim::shared; }
inline void __syncthreads() { shim::block.wait(shim::block_turn); }
inline void __syncwarp() { shim::warp().wait(shim::warp_turn); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }

inline float __shfl_xor_sync(unsigned, float x, int distance) {
  return shim::exchange(x)[shim::lane() ^ distance];
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const float* votes = shim::exchange(vote);
  unsigned mask = 0;
  for (int lane = 0; lane < 32; ++lane) mask |= unsigned(votes[lane]) << lane;
  return mask;
}

// A lane owns half a row of the 16x16 result, and loads what that needs.
namespace wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum Layout { mem_row_major };

template <class Use, int, int, int, class T, class Order = void>
struct fragment {
  float x[16][8];
};
using Sums = fragment<accumulator, 16, 16, 16, float>;

inline int row() { return shim::lane() / 2; }
inline int column() { return shim::lane() % 2 * 8; }

template <class T>
void check_alignment(const T* data, int stride) {
  assert(reinterpret_cast<uintptr_t>(data) % 32 == 0 && stride * sizeof(T) % 16 == 0);
}

inline void fill_fragment(Sums& sums, float value) {
  for (float& x : sums.x[0]) x = value;
}

template <class T>
void load_matrix_sync(fragment<matrix_a, 16, 16, 16, T, col_major>& a, const T* data, int stride) {
  check_alignment(data, stride);
  for (int k = 0; k < 16; ++k) a.x[k][0] = float(data[k * stride + row()]);
}

template <class T>
void load_matrix_sync(fragment<matrix_b, 16, 16, 16, T, row_major>& b, const T* data, int stride) {
  check_alignment(data, stride);
  for (int i = 0; i < 128; ++i) b.x[i / 8][i % 8] = float(data[i / 8 * stride + column() + i % 8]);
}

template <class A, class B>
void mma_sync(Sums& out, const A& a, const B& b, const Sums& in) {
  out = in;
  for (int i = 0; i < 128; ++i) out.x[0][i % 8] += a.x[i / 8][0] * b.x[i / 8][i % 8];
}

inline void store_matrix_sync(float* data, const Sums& sums, int stride, Layout) {
  check_alignment(data, stride);
  for (int j = 0; j < 8; ++j) data[row() * stride + column() + j] = sums.x[0][j];
}

}  // namespace wmma

// Blocks run one after another, each on shared memory of the exact size that starts as NaN.
template <class Arguments>
void launch(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes,
            const Arguments& arguments) {
  assert(blocks > 0 && threads % 32 == 0 && shared_bytes <= shared_limit());
  if (posix_memalign(reinterpret_cast<void**>(&shim::shared), 128, shared_bytes)) std::abort();
  shim::block.reset(threads);
  for (shim::Warp& warp : shim::warps) warp.reset(32);
  std::vector<std::thread> pool;
  for (unsigned thread = 0; thread < unsigned(threads); ++thread) {
    pool.emplace_back([=, &arguments] {
      threadIdx.x = thread, gridDim.x = blocks;
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        if (thread == 0) std::memset(shim::shared, 0xff, shared_bytes);
        __syncthreads();
        kernel(arguments);
        __syncthreads();
      }
    });
  }
  for (std::thread& thread : pool) thread.join();
  std::free(shim::shared);
}

}  // namespace handzoo
