// Moves up to kLanes channels of one sample between a tensor and a vector per pixel.
#pragma once

#include "simd.h"

namespace handzoo {

class Planes {
 public:
  Planes(const Array& array, int64_t sample, int64_t channel)
      : pixels_(array.pixels()),
        count_(std::min<int64_t>(kLanes, array.channels - channel)),
        channel_stride_(array.channel_stride()),
        pixel_stride_(array.pixel_stride()),
        data_(array.as<float>() + array.offset(sample, channel)) {}

  void read(int64_t first, int64_t count, Vec* vectors) const {
    if (count_ < kLanes) std::fill_n(vectors, count, Vec{});
    if (pixel_stride_ == 1 && count < kLanes && pixels_ >= kLanes) {
      Vec square[kLanes];
      const int64_t start = std::min(first, pixels_ - kLanes);
      read(start, kLanes, square);
      std::copy_n(square + (first - start), count, vectors);
    } else {
      copy<true>(data_ + first * pixel_stride_, count, reinterpret_cast<float*>(vectors));
    }
  }

  void write(Vec* vectors) const { copy<false>(data_, pixels_, reinterpret_cast<float*>(vectors)); }

  Prefetcher prefetcher(int64_t steps) const {
    if (pixel_stride_ == 1) return {data_, count_ * pixels_, steps};
    return {data_, (pixels_ - 1) * pixel_stride_ + 1, steps, pixel_stride_};
  }

 private:
  template <bool Read>
  void copy(float* data, int64_t pixels, float* packed) const {
    const int64_t channel_stride = channel_stride_, pixel_stride = pixel_stride_;
    if (count_ == kLanes && channel_stride == 1) {
      for (int64_t p = 0; p < pixels; ++p) {
        Read ? store(packed + p * kLanes, load(data + p * pixel_stride))
             : store(data + p * pixel_stride, load(packed + p * kLanes));
      }
    } else if (count_ == kLanes && pixels >= kLanes) {
      for (int64_t first = 0; first < pixels; first += kLanes) {
        const int64_t p = std::min(first, pixels - kLanes);  // the last square overlaps
        Read ? transpose(data + p, channel_stride, packed + p * kLanes, kLanes)
             : transpose(packed + p * kLanes, kLanes, data + p, channel_stride);
      }
    } else {
      for (int64_t p = 0; p < pixels; ++p) {
        for (int64_t c = 0; c < count_; ++c) {
          float& element = data[c * channel_stride + p * pixel_stride];
          float& lane = packed[p * kLanes + c];
          Read ? lane = element : element = lane;
        }
      }
    }
  }

  int64_t pixels_, count_, channel_stride_, pixel_stride_;
  float* data_;
};

}  // namespace handzoo
