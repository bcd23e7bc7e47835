// Correlation through a Fourier transform of each row, with one channel a lane.
//
// What is left is one complex correlation down the rows for each frequency: about a quarter of the
// multiplications for a 15x15 filter on 30x30.
#pragma once

#include "../xcorr_shape.h"
#include "fourier.h"
#include "planes.h"

namespace handzoo {

template <int Outputs>
NEVER_INLINE void spectral_tile(const Complex* search, const Complex* filter, int64_t taps,
                                Complex* out, Lookahead& upcoming) {
  Lookahead ahead = upcoming;
  Vec re[Outputs], im[Outputs];
  UNROLL for (int y = 0; y < Outputs; ++y) re[y] = im[y] = Vec{};
  for (int64_t i = 0; i < taps; ++i, search = opaque(search + 1)) {
    const Vec tap_re = filter[i].re, tap_im = filter[i].im;
    UNROLL for (int y = 0; y < Outputs; ++y) {
      ahead[y % 2].step();
      const Vec a = in_register(search[y].re), b = in_register(search[y].im);
      re[y] = in_register(re[y] + a * tap_re + b * tap_im);
      im[y] = in_register(im[y] + b * tap_re - a * tap_im);
    }
  }
  UNROLL for (int y = 0; y < Outputs; ++y) out[y] = {re[y], im[y]};
  upcoming[0].resume_from(ahead[0]), upcoming[1].resume_from(ahead[1]);
}

// Wide planes are cut into strips, each of which gives `outputs_` columns of the result for `taps_`
// columns of the filter.
class SpectralCorrelation {
 public:
  explicit SpectralCorrelation(const XcorrShape& shape) : s_(shape) {
    if (s_.full && s_.out_width <= kRowLength) {  // what wraps round the row lands on its padding
      taps_ = s_.columns, outputs_ = s_.out_width;
      return;
    }
    for (int64_t taps = 2; taps <= std::min<int64_t>(s_.columns, kRowLength); ++taps) {
      const int64_t outputs = kRowLength + 1 - taps;
      if (strips(taps, outputs) <= strips(taps_, outputs_)) taps_ = taps, outputs_ = outputs;
    }
  }

  // In vector multiply-adds for a block of channels.
  int64_t cost() const {
    constexpr int64_t kTransform = 220;
    const int64_t products = std::min(s_.height, s_.out_height) * s_.rows * kFrequencies * 4;
    return strips(taps_, outputs_) *
           ((s_.height + s_.rows + s_.out_height) * kTransform + products);
  }

  int64_t scratch_size() const { return kRowLength * stride(); }

  // How often `run` steps each prefetcher, at least.
  int64_t steps() const {
    return strips(taps_, outputs_) * kFrequencies * s_.rows *
           ceil_div(std::min(s_.height, s_.out_height), 3);
  }

  // Returns false if the result is not finite, since a transform spreads a NaN along its row.
  bool run(const Planes& search, const Vec* filter, Vec* out, Vec* memory,
           Lookahead upcoming) const {
    Complex *filter_spectra = reinterpret_cast<Complex*>(memory),
            *spectra = filter_spectra + s_.rows;
    Vec total = {};
    for (int64_t j = 0; j < s_.columns; j += taps_) {
      transform_filter(filter + j, std::min(taps_, s_.columns - j), filter_spectra);
      for (int64_t x = 0; x < s_.out_width; x += outputs_) {
        transform_search(search, x + j - s_.pad_x, spectra + s_.pad_y);
        for (int f = 0; f < kFrequencies; ++f) {
          correlate_column(spectra + f * stride(), filter_spectra + f * stride(), upcoming);
        }
        for (int64_t y = 0; y < s_.out_height; ++y) {
          total += from_spectrum(spectra + y, stride(), out + y * s_.out_width + x,
                                 std::min(outputs_, s_.out_width - x), j > 0);
        }
      }
    }
    return std::isfinite(sum(total));
  }

 private:
  static constexpr int kTile = kRegisters == 32 ? 13 : 6;

  int64_t strips(int64_t taps, int64_t outputs) const {
    return ceil_div(s_.columns, taps) * ceil_div(s_.out_width, outputs);
  }

  // Odd, so that the frequencies of a row do not compete for a cache set.
  int64_t stride() const { return (s_.rows + s_.height + 2 * s_.pad_y) | 1; }

  void transform_filter(const Vec* filter, int64_t count, Complex* spectra) const {
    Vec row[kRowLength] = {};
    for (int64_t i = 0; i < s_.rows; ++i) {
      for (int64_t j = 0; j < count; ++j) row[j] = in_register(filter[i * s_.columns + j]);
      to_spectrum(row, spectra + i, stride());
    }
  }

  void transform_search(const Planes& search, int64_t left, Complex* spectra) const {
    const int64_t begin = std::clamp<int64_t>(left, 0, s_.width);
    const int64_t count = std::clamp<int64_t>(left + kRowLength, 0, s_.width) - begin;
    Vec row[kRowLength] = {};
    for (int64_t y = 0; y < s_.height; ++y) {
      if (count > 0) search.read(y * s_.width + begin, count, row + (begin - left));
      to_spectrum(row, spectra + y, stride());
    }
  }

  // In place: each tile overwrites rows that no later tile reads.
  void correlate_column(Complex* column, const Complex* filter, Lookahead& upcoming) const {
    std::fill_n(column, s_.pad_y, Complex{});
    std::fill_n(column + s_.pad_y + s_.height, s_.pad_y, Complex{});
    for_tiles<kTile>(s_.out_height, [&](int64_t y, auto outputs) {
      const int64_t first = s_.first_row(y, outputs);
      spectral_tile<outputs>(column + y + first, filter + first, s_.end_row(y) - first, column + y,
                             upcoming);
    });
  }

  XcorrShape s_;
  int64_t taps_ = 1, outputs_ = kRowLength;
};

}  // namespace handzoo
