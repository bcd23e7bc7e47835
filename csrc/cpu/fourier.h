// A Fourier transform of 32 real values, one signal a lane.
//
// A row is read as a polynomial modulo x^32 + 1, so that it has 16 complex frequencies and none of
// the real-only ones that need their own code. Folded to 16 complex values it is a polynomial
// modulo x^16 - i, and each level of the transform splits x^2n - w^2 into x^n - w and x^n + w.
#pragma once

#include <cmath>

#include "simd.h"

namespace handzoo {

constexpr int kRowLength = 32, kFrequencies = kRowLength / 2;

struct Complex {
  Vec re, im;
};

// The modulus is x^Size - e^(i pi Angle / 32).
template <bool Inverse, int Size = kFrequencies, int Angle = 16>
ALWAYS_INLINE void transform(Complex* z) {
  if constexpr (Size > 1) {
    constexpr int kHalf = Size / 2;
    const float c = std::cos(M_PI * Angle / 64), s = std::sin(M_PI * Angle / 64);
    if constexpr (!Inverse) {
      UNROLL for (int j = 0; j < kHalf; ++j) {
        const Complex a = z[j], b = z[j + kHalf];
        const Vec re = b.re * c - b.im * s, im = b.im * c + b.re * s;
        z[j] = {a.re + re, a.im + im};
        z[j + kHalf] = {a.re - re, a.im - im};
      }
    }
    transform<Inverse, kHalf, Angle / 2>(z);
    transform<Inverse, kHalf, Angle / 2 + 32>(z + kHalf);
    if constexpr (Inverse) {
      UNROLL for (int j = 0; j < kHalf; ++j) {
        const Complex a = z[j], b = z[j + kHalf];
        const Vec re = a.re - b.re, im = a.im - b.im;
        z[j] = {a.re + b.re, a.im + b.im};
        z[j + kHalf] = {re * c + im * s, im * c - re * s};
      }
    }
  }
}

NEVER_INLINE inline void to_spectrum(const Vec* row, Complex* spectrum, int64_t stride) {
  Complex z[kFrequencies];
  UNROLL for (int j = 0; j < kFrequencies; ++j) z[j] = {row[j], row[j + kFrequencies]};
  transform<false>(z);
  UNROLL for (int j = 0; j < kFrequencies; ++j) spectrum[j * stride] = z[j];
}

// Writes, or adds to `values`, the first `count` values of a row. Returns their sum.
NEVER_INLINE inline Vec from_spectrum(const Complex* spectrum, int64_t stride, Vec* values,
                                      int count, bool add) {
  Complex z[kFrequencies];
  UNROLL for (int j = 0; j < kFrequencies; ++j) z[j] = spectrum[j * stride];
  transform<true>(z);
  Vec total = {};
  UNROLL for (int j = 0; j < kRowLength; ++j) {
    if (j >= count) break;
    const Vec value = (j < kFrequencies ? z[j].re : z[j - kFrequencies].im) * (1.0f / kFrequencies);
    values[j] = add ? values[j] + value : value;
    total += value;
  }
  return total;
}

}  // namespace handzoo
