// Connects one set of kernels to torch through its stable ABI, so that a library built against one
// release loads in every other. The schemas are defined in handzoo/ops/native/__init__.py.
#include <torch/csrc/stable/macros.h>

#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include "kernels.h"

namespace handzoo {
namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// While it lives, this thread allocates and launches on the device of the given tensor.
class OnDevice {
 public:
  explicit OnDevice(const Tensor& like) {
    current = &like;
    if (like.is_cuda()) guard_.emplace(like.get_device_index());
  }
  ~OnDevice() { current = nullptr; }

  static inline thread_local const Tensor* current = nullptr;

 private:
  std::optional<torch::stable::accelerator::DeviceGuard> guard_;
};

Dtype dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case ScalarType::Float:
      return Dtype::float32;
    case ScalarType::Half:
      return Dtype::float16;
    case ScalarType::BFloat16:
      return Dtype::bfloat16;
    case ScalarType::Long:
      return Dtype::int64;
    default:
      throw std::invalid_argument("handzoo's kernels do not take this dtype");
  }
}

Array describe(const Tensor& tensor, const void* data) {
  const auto sizes = tensor.sizes();
  const auto size = [&](size_t dim) { return dim < sizes.size() ? sizes[dim] : 1; };
  return {const_cast<void*>(data),
          dtype_of(tensor),
          !tensor.is_contiguous(),
          size(0),
          size(1),
          size(2),
          size(3)};
}

Array input(const Tensor& tensor) { return describe(tensor, tensor.const_data_ptr()); }
Array output(const Tensor& tensor) { return describe(tensor, tensor.mutable_data_ptr()); }

bool run_xcorr(Tensor search, Tensor filter, bool full, Tensor out) {
  const OnDevice device(out);
  return xcorr(input(search), input(filter), output(out), full);
}

bool run_affinity_forward(Tensor queries, Tensor hands, Tensor unions, Tensor hand_index,
                          Tensor weight, Tensor bias, int64_t groups, double eps, Tensor out) {
  const OnDevice device(out);
  return affinity_forward(
      {input(queries), input(unions), input(hand_index), input(weight), groups, eps}, input(hands),
      input(bias), output(out));
}

bool run_affinity_backward(Tensor queries, Tensor grad, Tensor unions, Tensor hand_index,
                           Tensor weight, int64_t groups, double eps, Tensor query_grad,
                           Tensor hand_grad, Tensor union_grad, Tensor weight_grad,
                           Tensor bias_grad) {
  const OnDevice device(grad);
  return affinity_backward(
      {input(queries), input(unions), input(hand_index), input(weight), groups, eps}, input(grad),
      {output(query_grad), output(hand_grad), output(union_grad), output(weight_grad),
       output(bias_grad)});
}

}  // namespace

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  torch::stable::parallel_for(0, count, grain, body);
}

std::shared_ptr<void> allocate_on_device(int64_t bytes) {
  const auto owner = std::make_shared<Tensor>(
      torch::stable::new_empty(*OnDevice::current, {bytes}, ScalarType::Byte));
  return {owner, owner->mutable_data_ptr()};
}

#ifdef USE_CUDA
void* current_stream() {
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(
      aoti_torch_get_current_cuda_stream(OnDevice::current->get_device_index(), &stream));
  return stream;
}
#endif

// The extra level expands the builder's definitions before torch's macro quotes them.
#define REGISTER_KERNELS(name, key) STABLE_TORCH_LIBRARY_IMPL(name, key, library)

REGISTER_KERNELS(HANDZOO_NAMESPACE, HANDZOO_DISPATCH_KEY) {
  library.impl("xcorr", TORCH_BOX(&run_xcorr));
  library.impl("affinity_forward", TORCH_BOX(&run_affinity_forward));
  library.impl("affinity_backward", TORCH_BOX(&run_affinity_backward));
}

}  // namespace handzoo
