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

// `last` is the offset of the tile's last vector. Each step also prefetches from `upcoming`.
template <int Rows, int Vectors>
NEVER_INLINE void product_tile(const Factor& a, int64_t row, const float* b, float* out,
                               int64_t depth, int64_t columns, int64_t last, bool add,
                               Prefetcher& upcoming) {
  const auto offset = [&](int v) { return v == Vectors - 1 ? last : v * kLanes; };
  const int64_t row_stride = a.row_stride, depth_stride = a.depth_stride;
  const float* left = a.data + row * row_stride;
  Prefetcher prefetcher = upcoming;
  Vec sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = add ? load(out + r * columns + offset(v)) : Vec{};
    }
  }
  for (int64_t k = 0; k < depth; ++k, left = opaque(left + depth_stride), b += columns) {
    prefetcher.step();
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
  upcoming.resume_from(prefetcher);
}

// One column of a product, with vectors along whichever axis of `a` is contiguous.
NEVER_INLINE inline void product_column(const Factor& a, const float* b, float* out, int64_t rows,
                                        int64_t depth, int64_t columns, bool add) {
  const auto put = [=](int64_t r, float x) { out[r * columns] = add ? out[r * columns] + x : x; };
  if (a.depth_stride == 1) {
    const auto memory = scratch(ceil_div(depth, kLanes));
    float* column = reinterpret_cast<float*>(memory.get());
    for (int64_t k = 0; k < depth; ++k) column[k] = b[k * columns];
    for (int64_t r = 0; r < rows; ++r) {
      const float* row = a.data + r * a.row_stride;
      put(r, sum(row_total(depth, [&](int64_t k) { return load(row + k) * load(column + k); })));
    }
    return;
  }
  for_tiles<8>(ceil_div(rows, kLanes), [&](int64_t first, auto vectors) {
    constexpr int kTall = vectors;
    const auto offset = [&](int v) { return std::min((first + v) * kLanes, rows - kLanes); };
    Vec sums[kTall];
    UNROLL for (int v = 0; v < kTall; ++v) sums[v] = Vec{};
    for (int64_t k = 0; k < depth; ++k) {
      const float* row = a.data + k * a.depth_stride;
      UNROLL for (int v = 0; v < kTall; ++v) sums[v] += load(row + offset(v)) * b[k * columns];
    }
    float totals[kTall * kLanes];
    UNROLL for (int v = 0; v < kTall; ++v) store(totals + offset(v) - offset(0), sums[v]);
    for (int64_t r = first * kLanes; r < offset(kTall - 1) + kLanes; ++r)
      put(r, totals[r - offset(0)]);
  });
}

// out [rows, columns] = a [rows, depth] times b [depth, columns], plus out itself with `add`.
// Meanwhile it prefetches `upcoming`, which has as many values as `a`.
inline void multiply(const Factor& a, const float* b, float* out, int64_t rows, int64_t depth,
                     int64_t columns, const float* upcoming, bool add = false) {
  // An odd square is one more than a multiple of 8: 49 columns need three vectors of 16, not four.
  const int64_t spare = columns % kLanes == 1, width = columns - spare;
  // Near-equal tiles of up to three or more keep the two overlapping vectors in one tile.
  constexpr int kVectors = kRegisters == 32 ? 4 : 3, kSums = kRegisters * 3 / 4;
  Prefetcher prefetcher(upcoming, rows * depth,
                        depth * std::max<int64_t>(1, rows * width / kLanes / kSums));
  for_tiles<kVectors>(ceil_div(width, kLanes), [&](int64_t first, auto vectors) {
    constexpr int kWide = vectors, kRows = std::min(8, kSums / kWide);
    const int64_t x = first * kLanes, last = std::min<int64_t>(kWide * kLanes, width - x) - kLanes;
    for_tiles<kRows>(rows, [&](int64_t y, auto tall) {
      product_tile<tall, kWide>(a, y, b + x, out + y * columns + x, depth, columns, last, add,
                                prefetcher);
    });
  });
  if (spare) product_column(a, b + width, out + width, rows, depth, columns, add);
}

}  // namespace handzoo
