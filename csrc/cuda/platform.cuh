// All that the kernels take from the CUDA toolkit. The tests replace this file, through its include
// guard, to run the other files in this folder on CPU threads.
#ifndef HANDZOO_CUDA_PLATFORM
#define HANDZOO_CUDA_PLATFORM

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "../kernels.h"

namespace handzoo {

namespace wmma = nvcuda::wmma;
using Half = __half;
using BFloat16 = __nv_bfloat16;

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kBFloat16TensorCores = false;
#else
constexpr bool kBFloat16TensorCores = true;
#endif

__device__ inline float* shared_memory() {
  extern __shared__ __align__(128) float memory[];
  return memory;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error in handzoo: ") + cudaGetErrorString(status));
  }
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

inline int multiprocessors() { return device_attribute(cudaDevAttrMultiProcessorCount); }
inline int shared_limit() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

template <class Arguments>
void launch(void (*kernel)(Arguments), int blocks, int threads, int shared_bytes,
            const Arguments& arguments) {
  if (shared_bytes > 48 * 1024) {
    check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit()));
  }
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(current_stream())>>>(arguments);
  check(cudaGetLastError());
}

}  // namespace handzoo

#endif
