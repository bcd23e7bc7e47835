// The torch-free boundary between the bindings and one set of kernels, cpu/ or cuda/.
// handzoo/ops validates every argument and allocates every result before it calls a kernel.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace handzoo {

enum class Dtype { float32, float16, bfloat16, int64 };

// A dense tensor. Missing trailing dimensions have size 1.
struct Array {
  void* data;
  Dtype dtype;
  bool channels_last;
  int64_t batch, channels, height, width;

  constexpr int64_t pixels() const { return height * width; }
  constexpr int64_t channel_stride() const { return channels_last ? 1 : pixels(); }
  constexpr int64_t pixel_stride() const { return channels_last ? channels : 1; }
  // Where a plane starts. An array of one sample stands for every sample.
  constexpr int64_t offset(int64_t sample, int64_t channel = 0) const {
    return (batch == 1 ? 0 : sample) * channels * pixels() + channel * channel_stride();
  }
  template <class T>
  constexpr T* as() const {
    return static_cast<T*>(data);
  }
};

struct AffinityInputs {
  Array queries, unions, hand_index, weight;
  int64_t groups;
  double eps;
};

// `weight` and `bias` have a row for each pair, which the caller sums.
struct AffinityGradients {
  Array queries, hands, unions, weight, bias;
};

// Each kernel returns false, with nothing written, when the sizes are beyond it.
// With `full`, xcorr is the transpose of the correlation: a convolution over every overlap.
bool xcorr(Array search, Array filter, Array out, bool full);
bool affinity_forward(const AffinityInputs& in, Array hands, Array bias, Array out);
// `grad` may hold one pair that stands for all.
bool affinity_backward(const AffinityInputs& in, Array grad, const AffinityGradients& out);

// What the kernels need from their host: torch, or the tests' stand-alone driver.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);
std::shared_ptr<void> allocate_on_device(int64_t bytes);
void* current_stream();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace handzoo
