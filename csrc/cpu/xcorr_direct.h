// Correlation as the plain sum, blocked in registers.
//
// A pixel is either a float, and a vector then spans neighbouring columns of one channel, or a Vec
// that holds one channel a lane.
#pragma once

#include "../xcorr_shape.h"
#include "simd.h"

namespace handzoo {

constexpr int kDirectRows = kRegisters == 32 ? 14 : 10, kDirectTaps = 5, kPrefetches = 6;

// Adds `Taps` values of one filter column, using each loaded search row up to that many times.
template <int Taps, int Outputs, class Pixel>
ALWAYS_INLINE void slide(const Pixel* search, int64_t stride, const Pixel* filter, int64_t columns,
                         Vec (&sums)[Outputs], Lookahead& ahead) {
  Vec taps[Taps];
  UNROLL for (int i = 0; i < Taps; ++i) taps[i] = filter[i * columns] - Vec{};
  UNROLL for (int y = 0; y < Outputs + Taps - 1; ++y) {
    const Vec value = in_register(load(reinterpret_cast<const float*>(search)));
    search = opaque(search + stride);
    if (y < kPrefetches) ahead[y % 2].step();
    UNROLL for (int i = 0; i < Taps; ++i) {
      if (y >= i && y - i < Outputs) sums[y - i] += value * taps[i];
    }
  }
}

template <int Outputs, class Pixel>
NEVER_INLINE void direct_tile(const Pixel* search, int64_t stride, const Pixel* filter,
                              int64_t rows, int64_t columns, Pixel* out, int64_t out_stride,
                              Lookahead& upcoming) {
  Lookahead ahead = upcoming;
  Vec sums[Outputs];
  UNROLL for (int y = 0; y < Outputs; ++y) sums[y] = Vec{};
  while (rows > 0) {
    const int64_t taps = rows >= 2 * kDirectTaps ? kDirectTaps
                         : rows > kDirectTaps    ? rows / 2
                                                 : rows;
    with_constant<kDirectTaps>(
        taps, [&](auto count) __attribute__((always_inline)) {
          for (int64_t j = 0; j < columns; ++j)
            slide<count>(search + j, stride, filter + j, columns, sums, ahead);
        });
    rows -= taps, search += taps * stride, filter += taps * columns;
  }
  UNROLL for (int y = 0; y < Outputs; ++y) {
    store(reinterpret_cast<float*>(out + y * out_stride), sums[y]);
  }
  upcoming[0].resume_from(ahead[0]), upcoming[1].resume_from(ahead[1]);
}

// How often correlate_directly steps each prefetcher, roughly, with `vectors` to an output row.
inline int64_t direct_steps(const XcorrShape& s, int64_t vectors) {
  return ceil_div(s.out_height, kDirectRows) * vectors * s.columns * ceil_div(s.rows, kDirectTaps) *
         kPrefetches / 2;
}

// `search` is already padded. With float pixels the output must be at least a vector wide.
template <class Pixel>
void correlate_directly(const XcorrShape& s, const Pixel* search, const Pixel* filter, Pixel* out,
                        Lookahead upcoming) {
  constexpr int64_t kSpan = sizeof(Vec) / sizeof(Pixel);
  const int64_t stride = s.width + 2 * s.pad_x;
  for_tiles<kDirectRows>(s.out_height, [&](int64_t y, auto outputs) {
    const int64_t first = s.first_row(y, outputs), rows = s.end_row(y) - first;
    for (int64_t left = 0; left < s.out_width; left += kSpan) {
      const int64_t x = std::min(left, s.out_width - kSpan);  // the last vector overlaps
      direct_tile<outputs>(search + (y + first) * stride + x, stride, filter + first * s.columns,
                           rows, s.columns, out + y * s.out_width + x, s.out_width, upcoming);
    }
  });
}

}  // namespace handzoo
