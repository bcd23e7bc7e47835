// Products of small dense matrices, used where they lie.
//
// A row is at least a vector long. Its last vector overlaps the one before, so nothing is packed,
// padded or masked.
#pragma once

#include "simd.h"

namespace handzoo {

// Calls body(offset) for each vector of a row.
template <class Body>
ALWAYS_INLINE void for_vectors(int64_t length, const Body& body) {
  for (int64_t i = 0; i < length - kLanes; i += kLanes) body(i);
  body(length - kLanes);
}

// The lanes of term(offset) add up to the sum over a row, with the overlap counted once.
template <class Term>
ALWAYS_INLINE Vec row_total(int64_t length, const Term& term) {
  IntVec lane;
  UNROLL for (int i = 0; i < kLanes; ++i) lane[i] = i;
  Vec total = lane >= int32_t(-length & (kLanes - 1)) ? term(length - kLanes) : Vec{};
  for (int64_t i = 0; i < length - kLanes; i += kLanes) total += term(i);
  return total;
}

inline void transpose_square(const float* from, float* to, int64_t size) {
  for_vectors(size, [&](int64_t i) {
    for_vectors(size,
                [&](int64_t j) { transpose(from + i * size + j, size, to + j * size + i, size); });
  });
}

// The left factor is read one value at a time, so it may be a transposed view.
struct Factor {
  const float* data;
  int64_t row_stride, depth_stride;
};

// `last` is the offset of the tile's last vector.
template <int Rows, int Vectors>
NEVER_INLINE void product_tile(const Factor& a, int64_t row, const float* b, float* out,
                               int64_t depth, int64_t columns, int64_t last, bool add) {
  const auto offset = [&](int v) { return v == Vectors - 1 ? last : v * kLanes; };
  const int64_t row_stride = a.row_stride, depth_stride = a.depth_stride;
  const float* left = a.data + row * row_stride;
  Vec sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = add ? load(out + r * columns + offset(v)) : Vec{};
    }
  }
  for (int64_t k = 0; k < depth; ++k, left = opaque(left + depth_stride), b += columns) {
    Vec right[Vectors];
    UNROLL for (int v = 0; v < Vectors; ++v) right[v] = in_register(load(b + offset(v)));
    UNROLL for (int r = 0; r < Rows; ++r) {
      const Vec value = in_register(splat(left[r * row_stride]));
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += value * right[v];
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) store(out + r * columns + offset(v), sums[r][v]);
  }
}

// out [rows, columns] = a [rows, depth] times b [depth, columns], plus out itself with `add`.
inline void multiply(const Factor& a, const float* b, float* out, int64_t rows, int64_t depth,
                     int64_t columns, bool add = false) {
  // Near-equal tiles of up to three or more keep the two overlapping vectors in one tile.
  constexpr int kVectors = kRegisters == 32 ? 4 : 3;
  for_tiles<kVectors>(ceil_div(columns, kLanes), [&](int64_t first, auto vectors) {
    constexpr int kWide = vectors, kRows = std::min(8, kRegisters * 3 / 4 / kWide);
    const int64_t x = first * kLanes,
                  last = std::min<int64_t>(kWide * kLanes, columns - x) - kLanes;
    for_tiles<kRows>(rows, [&](int64_t y, auto tall) {
      product_tile<tall, kWide>(a, y, b + x, out + y * columns + x, depth, columns, last, add);
    });
  });
}

}  // namespace handzoo
