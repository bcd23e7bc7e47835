// Depth-wise correlation. A block copies a few planes to shared memory as float32, and each thread
// slides a window of registers along a row to sum 8 neighbouring outputs: two 16-byte loads feed 32
// multiply-adds. Where outputs are few, as in a template's gradient, threads split the filter's
// rows, and their sums are added in a fixed order.
//
// With about 20 operations a byte at 30/15, and fewer below, float32 units keep up with memory, so
// tensor cores would have little to gain.
#include "../xcorr_shape.h"
#include "device.cuh"

namespace handzoo {
namespace {

constexpr int kOutputs = 8, kTaps = 4;
// Leaves room for four blocks on a multiprocessor of an H100.
constexpr int kPlaneBudgetBytes = 44 * 1024;

// The planes of one tensor as a block holds them.
struct Tile {
  // An odd number of 16-byte units a row lets neighbouring threads read a row each, with no bank
  // conflict.
  Tile(int64_t height, int64_t width) : rows(height), stride((ceil_div(width, 4) | 1) * 4) {}
  constexpr int64_t size() const { return int64_t(rows.value) * stride.value; }

  Divisor rows, stride;
};

struct Plan {
  XcorrShape shape;
  Array search, filter, out;
  Tile image, taps, sums;
  Divisor strips, planes, splits;
};

// Calls body(plane, y, x) over a block's tiles, with neighbouring threads at neighbouring
// addresses.
template <class Body>
__device__ void for_elements(const Array& array, const Tile& tile, const Divisor& planes,
                             Body body) {
  const int count = planes.value * tile.size();
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kThreads) {
    int rest = i;
    const int inner_plane = array.channels_last ? planes.peel(rest) : 0;
    const int x = tile.stride.peel(rest), y = tile.rows.peel(rest);
    body(inner_plane + rest, y, x);
  }
}

template <class T>
__device__ void stage(const Array& array, int64_t offset, int live_planes, const Tile& tile,
                      const Divisor& planes, int pad, bool reverse, float* shared) {
  const T* __restrict__ data = array.as<T>() + offset;
  const int width = array.width, last = array.pixels() - 1;
  for_elements(array, tile, planes, [&](int plane, int y, int x) {
    const int pixel = y * width + x - pad;
    const bool inside = plane < live_planes && x >= pad && x < pad + width;
    const int64_t at =
        plane * array.channel_stride() + (reverse ? last - pixel : pixel) * array.pixel_stride();
    shared[(plane * tile.rows.value + y) * tile.stride.value + x] = inside ? float(data[at]) : 0.0f;
  });
}

// Taps past the filter's edge are skipped, not zero, so that a NaN reaches only its own outputs.
__device__ inline void add_taps(const float* window, const float* filter, int count, float* sums) {
  float taps[kTaps];
  load_four(filter, taps);
#pragma unroll
  for (int j = 0; j < kTaps; ++j) {
    if (j >= count) break;
#pragma unroll
    for (int x = 0; x < kOutputs; ++x) sums[x] += window[x + j] * taps[j];
  }
}

__device__ inline void add_row(const float* row, const float* filter, int columns, float* sums) {
  float window[kOutputs + kTaps];
  load_four(row, window);
  load_four(row + 4, window + 4);
  int j = 0;
#pragma unroll 3  // after three steps the window is back in the same registers
  for (; j + kTaps <= columns; j += kTaps) {
    load_four(row + j + kOutputs, window + kOutputs);
    add_taps(window, filter + j, kTaps, sums);
#pragma unroll
    for (int x = 0; x < kOutputs; ++x) window[x] = window[x + kTaps];
  }
  if (j < columns) {
    load_four(row + j + kOutputs, window + kOutputs);
    add_taps(window, filter + j, columns - j, sums);
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) correlate(const Plan p) {
  const XcorrShape& s = p.shape;
  const int planes = p.planes.value, splits = p.splits.value;
  const int image_size = p.image.size(), taps_size = p.taps.size(), sums_size = p.sums.size();
  float *image = shared_memory(), *taps = image + planes * image_size;
  float* partial = taps + planes * taps_size;
  const unsigned blocks_per_sample = ceil_div(p.search.channels, planes);
  const int64_t sample = blockIdx.x / blocks_per_sample;
  const int64_t channel = int64_t(blockIdx.x % blocks_per_sample) * planes;
  const int live = p.search.channels - channel < planes ? p.search.channels - channel : planes;

  stage<T>(p.search, p.search.offset(sample, channel), live, p.image, p.planes, s.pad_x, false,
           image);
  stage<T>(p.filter, p.filter.offset(sample, channel), live, p.taps, p.planes, 0, s.full, taps);
  __syncthreads();

  const int items = planes * splits * p.strips.value * p.sums.rows.value;
  for (int item = threadIdx.x; item < items; item += kThreads) {
    int plane = item;
    const int y = p.sums.rows.peel(plane), x = p.strips.peel(plane) * kOutputs;
    const int split = p.splits.peel(plane), end = s.end_row(y), top = y - s.pad_y;
    float sums[kOutputs] = {};
    for (int i = s.first_row(y, 1) + split; i < end; i += splits) {
      add_row(image + plane * image_size + (top + i) * p.image.stride.value + x,
              taps + plane * taps_size + i * p.taps.stride.value, s.columns, sums);
    }
    float* to = partial + (plane * splits + split) * sums_size + y * p.sums.stride.value + x;
    store_four(sums, to);
    store_four(sums + 4, to + 4);
  }
  __syncthreads();

  T* out = p.out.as<T>() + p.out.offset(sample, channel);
  const int width = s.out_width;
  for_elements(p.out, p.sums, p.planes, [&](int plane, int y, int x) {
    if (plane >= live || x >= width) return;
    const float* from = partial + plane * splits * sums_size + y * p.sums.stride.value + x;
    float total = 0;
#pragma unroll 1
    for (int split = 0; split < splits; ++split) total += from[split * sums_size];
    out[plane * p.out.channel_stride() + (y * width + x) * p.out.pixel_stride()] = T(total);
  });
}

}  // namespace

bool xcorr(Array search, Array filter, Array out, bool full) {
  merge_batch_into_channels(search, filter, out);
  const XcorrShape s(search, filter, full);
  if (std::max(search.pixels(), out.pixels()) > shared_limit()) return false;
  const int64_t strips = ceil_div(s.out_width, kOutputs), items = strips * s.out_height;
  const Tile image(s.height, strips * kOutputs + ceil_div(s.columns, kTaps) * kTaps);
  const Tile taps(s.rows, s.columns), sums(s.out_height, strips * kOutputs);

  const int64_t fitting = kPlaneBudgetBytes / (4 * (image.size() + taps.size() + sums.size()));
  const int64_t filling_gpu = search.batch * search.channels / (2 * multiprocessors());
  const int64_t planes =
      std::max<int64_t>(1, std::min({fitting, filling_gpu, kThreads / items, search.channels}));
  const int64_t splits = std::clamp<int64_t>(kThreads / (planes * items), 1, s.rows);
  const int64_t bytes = 4 * planes * (image.size() + taps.size() + splits * sums.size());
  const int64_t blocks = search.batch * ceil_div(search.channels, planes);
  if (bytes > shared_limit() || blocks > INT_MAX) return false;

  const Plan plan = {s, search, filter, out, image, taps, sums, strips, planes, splits};
  with_type(out.dtype,
            [&](auto zero) { launch(correlate<decltype(zero)>, blocks, kThreads, bytes, plan); });
  return true;
}

}  // namespace handzoo
