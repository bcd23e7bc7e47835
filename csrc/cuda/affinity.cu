// Affinity pooling, one block a pair. The attention and the pooled features stay in shared memory,
// or in a slice of global memory for each block when they do not fit. There are no atomics, so
// gradients are the same from run to run.
#include "product.cuh"

namespace handzoo {
namespace {

struct Plan {
  AffinityInputs in;
  Array hands, bias, out;     // forward
  Array grad;                 // backward
  AffinityGradients results;  // backward
  float* query_grad_by_pair;  // backward
  Divisor positions;
  float* workspace;  // null when shared memory holds it
  int64_t workspace_size;
};

// The steps that both directions share. Attention is [hand position, union position].
template <class T>
struct Pair {
  __device__ Pair(const Plan& p, int64_t pair)
      : n(p.positions.value),
        channels(p.in.unions.channels),
        group_size(channels / int(p.in.groups)),
        eps(p.in.eps),
        union_(p.in.unions.as<T>() + p.in.unions.offset(pair)),
        attention(p.workspace ? p.workspace + blockIdx.x * p.workspace_size
                              : shared_memory() + kStagingSize),
        pooled(attention + n * n) {
    // Under graph capture nothing has checked the index. A wrong one gives NaN.
    const int64_t index = p.in.hand_index.as<int64_t>()[pair];
    const bool valid = index >= 0 && index < p.in.queries.batch;
    hand_offset = p.in.queries.offset(valid ? index : 0);
    query = p.in.queries.as<T>() + hand_offset;
    multiply<T>(
        {n, n, channels}, [&](int i, float x) { attention[i] = valid ? x : NAN; },
        down_columns(query, n), down_columns(union_, n));
    for (int row = warp; row < n; row += kWarps) softmax(attention + row * n);
    __syncthreads();
    multiply<T>(
        {channels, n, n}, [&](int i, float x) { pooled[i] = x; }, along_rows(union_, n),
        along_rows(attention, n));
  }

  __device__ void softmax(float* row) const {
    float peak = -INFINITY, total = 0;
    for (int j = lane; j < n; j += kWarpSize) peak = fmaxf(peak, row[j]);
    peak = warp_max(peak);
    for (int j = lane; j < n; j += kWarpSize) total += row[j] = expf(row[j] - peak);
    const float scale = 1 / warp_sum(total);
    for (int j = lane; j < n; j += kWarpSize) row[j] *= scale;
  }

  // Gives each group to a warp: body(first channel, mean, inverse standard deviation).
  template <class Body>
  __device__ void for_groups(Body body) const {
    const int count = group_size * n;
    for (int first = warp * group_size; first < channels; first += kWarps * group_size) {
      const float* group = pooled + first * n;
      float total = 0, squares = 0;
      for (int i = lane; i < count; i += kWarpSize) total += group[i];
      const float mean = warp_sum(total) / count;
      for (int i = lane; i < count; i += kWarpSize)
        squares += (group[i] - mean) * (group[i] - mean);
      body(first, mean, 1 / sqrtf(warp_sum(squares) / count + eps));
    }
    __syncthreads();
  }

  const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  const int n, channels, group_size;
  const float eps;
  const T *union_, *query;
  float *attention, *pooled;
  int64_t hand_offset;
};

template <class T>
__global__ void __launch_bounds__(kThreads, 2) forward(const Plan p) {
  const float* __restrict__ weight = p.in.weight.as<float>(), * __restrict__ bias =
                                                                  p.bias.as<float>();
  for (int64_t index = blockIdx.x; index < p.in.unions.batch; index += gridDim.x) {
    const Pair<T> pair(p, index);
    const T* __restrict__ hand = p.hands.as<T>() + pair.hand_offset;
    T* __restrict__ out = p.out.as<T>() + p.out.offset(index);
    pair.for_groups([&](int first, float mean, float inverse_std) {
      const int end = (first + pair.group_size) * pair.n;
#pragma unroll 4
      for (int i = first * pair.n + pair.lane; i < end; i += kWarpSize) {
        const int c = p.positions.quotient(i);
        out[i] = T((pair.pooled[i] - mean) * inverse_std * weight[c] + bias[c] + float(hand[i]));
      }
    });
  }
}

// Replaces the pooled features with their gradient.
template <class T>
__device__ void norm_backward(const Plan& p, const Pair<T>& pair, int64_t index) {
  const int n = pair.n;
  const T* __restrict__ grad = p.grad.as<T>() + p.grad.offset(index);
  const float* __restrict__ weight = p.in.weight.as<float>();
  pair.for_groups([&](int first, float mean, float inverse_std) {
    const int last = first + pair.group_size;
    const auto normal = [&](int i) { return (pair.pooled[i] - mean) * inverse_std; };
    float shift = 0, slope = 0;
    for (int c = first; c < last; ++c) {
      float bias_grad = 0, weight_grad = 0;
      for (int i = c * n + pair.lane; i < (c + 1) * n; i += kWarpSize) {
        bias_grad += float(grad[i]);
        weight_grad += float(grad[i]) * normal(i);
      }
      bias_grad = warp_sum(bias_grad), weight_grad = warp_sum(weight_grad);
      shift += weight[c] * bias_grad, slope += weight[c] * weight_grad;
      if (pair.lane == 0) {
        p.results.bias.as<float>()[index * pair.channels + c] = bias_grad;
        p.results.weight.as<float>()[index * pair.channels + c] = weight_grad;
      }
    }
    shift /= pair.group_size * n, slope /= pair.group_size * n;
    __syncwarp();
#pragma unroll 4
    for (int i = first * n + pair.lane; i < last * n; i += kWarpSize) {
      const float upstream = float(grad[i]) * weight[p.positions.quotient(i)];
      pair.pooled[i] = (upstream - shift - normal(i) * slope) * inverse_std;
    }
  });
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2) backward(const Plan p) {
  for (int64_t index = blockIdx.x; index < p.in.unions.batch; index += gridDim.x) {
    const Pair<T> pair(p, index);
    norm_backward(p, pair, index);
    const int n = pair.n, channels = pair.channels;
    const float* pooled_grad = pair.pooled;
    float* score_grad = pair.pooled + channels * n;
    multiply<T>(
        {n, n, channels}, [&](int i, float x) { score_grad[i] = x; }, down_columns(pooled_grad, n),
        down_columns(pair.union_, n));
    for (int row = pair.warp; row < n; row += kWarps) {
      const float* attention = pair.attention + row * n;
      float *grad = score_grad + row * n, expected = 0;
      for (int j = pair.lane; j < n; j += kWarpSize) expected += attention[j] * grad[j];
      expected = warp_sum(expected);
      for (int j = pair.lane; j < n; j += kWarpSize) grad[j] = attention[j] * (grad[j] - expected);
    }
    __syncthreads();
    float* query_grad = p.query_grad_by_pair + p.in.unions.offset(index);
    T* union_grad = p.results.unions.as<T>() + p.in.unions.offset(index);
    multiply<T>(
        {channels, n, n}, [&](int i, float x) { query_grad[i] = x; }, along_rows(pair.union_, n),
        along_rows(score_grad, n));
    multiply<T>(
        {channels, n, n}, [&](int i, float x) { union_grad[i] = T(x); }, along_rows(pooled_grad, n),
        down_columns(pair.attention, n), along_rows(pair.query, n), down_columns(score_grad, n));
  }
}

// A thread sums one element of one hand over that hand's pairs, which its warp finds 32 at a time.
template <class T>
__global__ void __launch_bounds__(kThreads) sum_by_hand(const Plan p) {
  const int64_t size = p.in.unions.channels * p.in.unions.pixels(), pairs = p.in.unions.batch;
  const unsigned blocks_per_hand = ceil_div(size, kThreads);
  const int64_t hand = blockIdx.x / blocks_per_hand;
  const int i = blockIdx.x % blocks_per_hand * kThreads + threadIdx.x;
  float query_grad = 0, hand_grad = 0;
  for (int64_t first = 0; first < pairs; first += kWarpSize) {
    const int64_t mine = first + threadIdx.x % kWarpSize;
    const bool matches = mine < pairs && p.in.hand_index.as<int64_t>()[mine] == hand;
    for (unsigned found = __ballot_sync(kAllLanes, matches); found && i < size;
         found &= found - 1) {
      const int64_t pair = first + __ffs(found) - 1;
      query_grad += p.query_grad_by_pair[pair * size + i];
      hand_grad += float(p.grad.as<T>()[p.grad.offset(pair) + i]);
    }
  }
  if (i < size) {
    p.results.queries.as<T>()[hand * size + i] = T(query_grad);
    p.results.hands.as<T>()[hand * size + i] = T(hand_grad);
  }
}

// Offsets inside a pair are 32-bit, and go through a Divisor.
bool is_in_reach(const Array& unions) {
  return unions.pixels() < 1 << 15 && unions.channels * unions.pixels() * unions.pixels() < INT_MAX;
}

// `squares` is the number of attention-sized arrays that the kernel needs.
void launch_pairs(void (*kernel)(Plan), Plan plan, int squares) {
  const int64_t n = plan.in.unions.pixels();
  plan.positions = n;
  plan.workspace_size = (plan.in.unions.channels + squares * n) * n;
  const int64_t bytes = 4 * (kStagingSize + plan.workspace_size);
  const bool fits = bytes <= shared_limit();
  const int64_t blocks =
      std::min<int64_t>(plan.in.unions.batch, fits ? INT_MAX : 2 * multiprocessors());
  const auto memory = fits ? nullptr : allocate_on_device(4 * blocks * plan.workspace_size);
  plan.workspace = static_cast<float*>(memory.get());
  launch(kernel, blocks, kThreads, fits ? bytes : 4 * kStagingSize, plan);
}

}  // namespace

bool affinity_forward(const AffinityInputs& in, Array hands, Array bias, Array out) {
  if (!is_in_reach(in.unions)) return false;
  Plan plan{};
  plan.in = in, plan.hands = hands, plan.bias = bias, plan.out = out;
  with_type(out.dtype, [&](auto zero) { launch_pairs(forward<decltype(zero)>, plan, 1); });
  return true;
}

bool affinity_backward(const AffinityInputs& in, Array grad, const AffinityGradients& out) {
  const int64_t size = in.unions.channels * in.unions.pixels();
  const int64_t blocks = in.queries.batch * ceil_div(size, kThreads);
  if (!is_in_reach(in.unions) || blocks > INT_MAX) return false;
  const auto by_pair = allocate_on_device(4 * in.unions.batch * size);
  Plan plan{};
  plan.in = in, plan.grad = grad, plan.results = out;
  plan.query_grad_by_pair = static_cast<float*>(by_pair.get());
  with_type(grad.dtype, [&](auto zero) {
    launch_pairs(backward<decltype(zero)>, plan, 2);
    launch(sum_by_hand<decltype(zero)>, blocks, kThreads, 0, plan);
  });
  return true;
}

}  // namespace handzoo
