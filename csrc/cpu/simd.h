// One vector type for every instruction set. The builder compiles cpu/ once for each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "../kernels.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 32")

namespace handzoo {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(4 * kLanes)));
typedef int32_t IntVec __attribute__((vector_size(4 * kLanes)));

// Uninitialised, aligned memory for one thread.
inline std::unique_ptr<Vec[]> scratch(int64_t vectors) {
  return std::unique_ptr<Vec[]>(new Vec[vectors]);
}

ALWAYS_INLINE Vec load(const float* from) {
  Vec v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

ALWAYS_INLINE void store(float* to, Vec v) { std::memcpy(to, &v, sizeof v); }

// Stops the compiler from loading a value again for each of its uses.
ALWAYS_INLINE Vec in_register(Vec v) {
#if defined(__x86_64__)
  asm("" : "+v"(v));
#endif
  return v;
}

// Stops GCC from carrying loaded values into the next iteration, which spills the accumulators.
template <class T>
ALWAYS_INLINE const T* opaque(const T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

ALWAYS_INLINE Vec splat(float x) { return x - Vec{}; }

template <class Pattern, int... Lane>
ALWAYS_INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(Lane)...);
#else
  return __builtin_shuffle(a, b, IntVec{Pattern::source(Lane)...});
#endif
}

// Lane i of the result is lane Pattern::source(i) of a followed by b.
template <class Pattern>
ALWAYS_INLINE Vec shuffle(Vec a, Vec b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// Interleaves the low or high halves of each 128 bits.
template <int Half>
struct Interleave {
  static constexpr int source(int i) { return i % 2 * kLanes + i / 4 * 4 + Half * 2 + i % 4 / 2; }
};

// Takes the even or odd runs of 128 bits.
template <int Parity>
struct Alternate {
  static constexpr int source(int i) { return (i / 4 * 2 + Parity) * 4 + i % 4; }
};

template <int Distance>
struct Swap {
  static constexpr int source(int i) { return i ^ Distance; }
};

template <template <int> class Pattern, int Distance>
ALWAYS_INLINE void shuffle_pairs(Vec (&rows)[kLanes]) {
  UNROLL for (int i = 0; i < kLanes; ++i) {
    if (i & Distance) continue;
    const Vec a = rows[i], b = rows[i + Distance];
    rows[i] = shuffle<Pattern<0>>(a, b);
    rows[i + Distance] = shuffle<Pattern<1>>(a, b);
  }
}

// Transposes a square of kLanes rows. Strides count floats.
ALWAYS_INLINE void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  Vec rows[kLanes];
  UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = in_register(load(from + i * from_stride));
  shuffle_pairs<Interleave, 2>(rows);
  shuffle_pairs<Interleave, 1>(rows);
  if constexpr (kLanes >= 8) shuffle_pairs<Alternate, 4>(rows);
  if constexpr (kLanes >= 16) shuffle_pairs<Alternate, 8>(rows);
  UNROLL for (int i = 0; i < kLanes; ++i) store(to + i * to_stride, rows[i]);
}

template <int Distance = kLanes / 2>
ALWAYS_INLINE float sum(Vec v) {
  if constexpr (Distance == 0) {
    return v[0];
  } else {
    return sum<Distance / 2>(v + shuffle<Swap<Distance>>(v, v));
  }
}

// e^x for x <= 0, to 2 ulp. Below e^-64 it gives zero, which keeps slow denormals out of products.
ALWAYS_INLINE Vec exp_nonpositive(Vec x) {
  constexpr float kRound = 12582912.0f + 127;  // leaves the biased exponent in the low bits
  const Vec shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vec series = splat(1.0f / 5040);
  for (float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  return x < -64.0f ? Vec{} : series * (Vec)((IntVec)shifted << 23);
}

// Calls body(n) with n, which is in [1, Max], as a compile-time constant.
template <int Max, class Body>
ALWAYS_INLINE void with_constant(int64_t n, const Body& body) {
  if (n == Max) {
    body(std::integral_constant<int, Max>{});
  } else if constexpr (Max > 1) {
    with_constant<Max - 1>(n, body);
  }
}

// Cuts [0, count) into the fewest near-equal tiles of at most Max, since a small last tile would
// wait on the latency of its few accumulators. Calls body(first, size), with a constant size.
template <int Max, class Body>
ALWAYS_INLINE void for_tiles(int64_t count, const Body& body) {
  const uint32_t tiles = ceil_div(count, Max), size = uint32_t(count) / std::max(tiles, 1u);
  const int64_t in_larger_tiles = (count - int64_t(tiles) * size) * (size + 1);
  for (int64_t first = 0; first < count;) {
    const int64_t step = size + (first < in_larger_tiles);
    with_constant<Max>(step, [&](auto constant) { body(first, constant); });
    first += step;
  }
}

// Pulls memory that is needed next into the L2 cache, a line a step, during arithmetic.
class Prefetcher {
 public:
  // Walks `count` values in about `steps` steps, or in strides of `gap` values if that is given.
  Prefetcher(const float* data, int64_t count, int64_t steps, int64_t gap = 0)
      : next_(reinterpret_cast<uintptr_t>(data)),
        last_(next_ + (count - 1) * sizeof(float)),
        stride_(gap ? gap * sizeof(float)
                    : std::min<int64_t>(64, ceil_div(count * sizeof(float), steps))) {}

  ALWAYS_INLINE void step() {
    __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    next_ += stride_;
  }

  // A hot loop steps a copy, which stays in registers, and hands it back here. Until then it may
  // run past the end, as a prefetch never faults.
  ALWAYS_INLINE void resume_from(const Prefetcher& copy) { next_ = std::min(copy.next_, last_); }

 private:
  uintptr_t next_, last_, stride_;
};

// The next input and the next output.
using Lookahead = std::array<Prefetcher, 2>;

}  // namespace handzoo
