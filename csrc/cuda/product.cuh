// Matrix products by one block, in tiles of 64x64, with float32 sums. 16-bit inputs use tensor
// cores. float32 inputs do not, as TF32 would cost them three digits.
#pragma once

#include "device.cuh"

namespace handzoo {

constexpr int kTile = 64, kDepth = 32, kResultStride = kTile + 4;
// The floats of shared memory that a product uses, for its operands and then for its result.
constexpr int kStagingSize = kTile * kResultStride;

// A factor as [outer, depth], where outer is the row of the left one or the column of the right.
template <class Element, bool DepthIsContiguous>
struct Operand {
  static constexpr int kPerThread = kTile * kDepth / kThreads;

  // A thread's share of a tile. Either way a warp reads whole sectors and writes distinct banks.
  __device__ static int outer_of(int e) {
    return DepthIsContiguous ? threadIdx.x / 8 + e / 4 * 32 : threadIdx.x % kTile;
  }
  __device__ static int depth_of(int e) {
    return DepthIsContiguous ? threadIdx.x % 8 + e % 4 * 8 : threadIdx.x / kTile + e * 4;
  }

  __device__ void fetch(int outer, int outer_end, int k, int k_end, Element* held) const {
#pragma unroll
    for (int e = 0; e < kPerThread; ++e) {
      const int i = outer + outer_of(e), j = k + depth_of(e);
      const bool inside = i < outer_end && j < k_end;
      held[e] = inside ? data[DepthIsContiguous ? i * stride + j : j * stride + i] : Element(0.0f);
    }
  }

  template <class Staged>
  __device__ static void stage(const Element* held, Staged* tile, int tile_stride) {
#pragma unroll
    for (int e = 0; e < kPerThread; ++e) {
      Staged& slot = tile[depth_of(e) * tile_stride + outer_of(e)];
      if constexpr (std::is_same_v<Staged, Element>) {
        slot = held[e];
      } else {
        slot = Staged(float(held[e]));
      }
    }
  }

  const Element* data;
  int stride;
};

// A row-major matrix whose product runs along its rows, or down its columns.
template <class Element>
__device__ Operand<Element, true> along_rows(const Element* data, int stride) {
  return {data, stride};
}
template <class Element>
__device__ Operand<Element, false> down_columns(const Element* data, int stride) {
  return {data, stride};
}

// Each thread sums 4x4 results.
struct FloatUnits {
  using Staged = float;
  static constexpr int kStride = kTile + 4;

  __device__ void add(const float* a, const float* b, int depth) {
#pragma unroll 8
    for (int k = 0; k < depth; ++k) {
      float left[4], right[4];
      load_four(a + k * kStride + threadIdx.x / 16 * 4, left);
      load_four(b + k * kStride + threadIdx.x % 16 * 4, right);
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i] += left[i / 4] * right[i % 4];
    }
  }

  __device__ void store(float* tile) const {
    float* corner = tile + threadIdx.x / 16 * 4 * kResultStride + threadIdx.x % 16 * 4;
#pragma unroll
    for (int r = 0; r < 4; ++r) store_four(sums + 4 * r, corner + r * kResultStride);
  }

  float sums[16] = {};
};

// Each warp sums 16x32 results.
template <class T>
struct TensorCores {
  using Staged = T;
  static constexpr int kStride = kTile + 8;

  __device__ TensorCores() {
    wmma::fill_fragment(sums[0], 0.0f);
    wmma::fill_fragment(sums[1], 0.0f);
  }

  __device__ void add(const T* a, const T* b, int depth) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, T, wmma::col_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, T, wmma::row_major> right;
    for (int k = 0; k < depth; k += 16) {
      wmma::load_matrix_sync(left, a + k * kStride + row(), kStride);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        wmma::load_matrix_sync(right, b + k * kStride + column(half), kStride);
        wmma::mma_sync(sums[half], left, right, sums[half]);
      }
    }
  }

  __device__ void store(float* tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* corner = tile + row() * kResultStride + column(half);
      wmma::store_matrix_sync(corner, sums[half], kResultStride, wmma::mem_row_major);
    }
  }

  __device__ static int row() { return threadIdx.x / kWarpSize / 2 * 16; }
  __device__ static int column(int half) { return threadIdx.x / kWarpSize % 2 * 32 + half * 16; }

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[2];
};

template <class T>
using UnitsFor = std::conditional_t<std::is_same_v<T, Half> ||
                                        (std::is_same_v<T, BFloat16> && kBFloat16TensorCores),
                                    TensorCores<T>, FloatUnits>;

struct Extent {
  int rows, columns, depth;
};

template <class Units>
__device__ void accumulate(Units&, const Extent&, int, int) {}

template <class Units, class A, bool AlongA, class B, bool AlongB, class... More>
__device__ void accumulate(Units& units, const Extent& size, int row, int column,
                           Operand<A, AlongA> a, Operand<B, AlongB> b, More... more) {
  auto* left = reinterpret_cast<typename Units::Staged*>(shared_memory());
  auto* right = left + kDepth * Units::kStride;
  A held_a[Operand<A, AlongA>::kPerThread];
  B held_b[Operand<B, AlongB>::kPerThread];
  const auto fetch = [&](int k) {
    a.fetch(row, size.rows, k, size.depth, held_a);
    b.fetch(column, size.columns, k, size.depth, held_b);
  };
  fetch(0);
  for (int k = 0; k < size.depth; k += kDepth) {
    a.stage(held_a, left, Units::kStride);
    b.stage(held_b, right, Units::kStride);
    __syncthreads();
    if (k + kDepth < size.depth) fetch(k + kDepth);  // in flight during the arithmetic
    units.add(left, right, size.depth - k < kDepth ? size.depth - k : kDepth);
    __syncthreads();
  }
  accumulate(units, size, row, column, more...);
}

// Sums the products of each two operands, calling put(index, value) for each row-major result.
// The whole block must call this, and sees every result when it returns.
template <class T, class Put, class... Operands>
__device__ void multiply(const Extent& size, Put put, Operands... operands) {
  float* tile = shared_memory();
  for (int row = 0; row < size.rows; row += kTile) {
    for (int column = 0; column < size.columns; column += kTile) {
      UnitsFor<T> units;
      accumulate(units, size, row, column, operands...);
      units.store(tile);
      __syncthreads();
      const int x = threadIdx.x % kTile;
#pragma unroll 4
      for (int y = threadIdx.x / kTile; y < kTile; y += kThreads / kTile) {
        if (row + y < size.rows && column + x < size.columns) {
          put((row + y) * size.columns + column + x, tile[y * kResultStride + x]);
        }
      }
      __syncthreads();
    }
  }
}

}  // namespace handzoo
