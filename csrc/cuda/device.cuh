// Small pieces that both kernels use.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>

#include "../kernels.h"
#include "platform.cuh"

namespace handzoo {

constexpr int kThreads = 256, kWarpSize = 32, kWarps = kThreads / kWarpSize;
constexpr unsigned kAllLanes = 0xffffffff;

// Division as one multiplication. Exact while dividend times divisor is under 2^32.
struct Divisor {
  Divisor(int64_t divisor = 1) : value(divisor), magic((uint64_t(1) << 32) / divisor + 1) {}

  __device__ int quotient(int n) const { return unsigned(n) * magic >> 32; }
  // Returns the remainder and leaves the quotient in `n`.
  __device__ int peel(int& n) const {
    const int whole = n;
    n = quotient(n);
    return whole - n * value;
  }

  int value;
  uint64_t magic;
};

template <class Combine>
__device__ float across_warp(float x, Combine combine) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    x = combine(x, __shfl_xor_sync(kAllLanes, x, distance));
  }
  return x;
}

__device__ inline float warp_sum(float x) {
  return across_warp(x, [](float a, float b) { return a + b; });
}

__device__ inline float warp_max(float x) {
  return across_warp(x, [](float a, float b) { return fmaxf(a, b); });
}

// `from` is 16-byte aligned, so this is one load.
__device__ inline void load_four(const float* from, float* to) {
  const float4 four = *reinterpret_cast<const float4*>(from);
  to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

__device__ inline void store_four(const float* from, float* to) {
  *reinterpret_cast<float4*>(to) = float4{from[0], from[1], from[2], from[3]};
}

// Calls body(T{}) with the element type of `dtype`.
template <class Body>
void with_type(Dtype dtype, const Body& body) {
  dtype == Dtype::float32   ? body(float{})
  : dtype == Dtype::float16 ? body(Half{})
                            : body(BFloat16{});
}

}  // namespace handzoo
