// Affinity pooling, one pair at a time in cache.
//
// Attention is held as [union position, hand position]. Vectors then span hand positions, so the
// softmax needs no sum across lanes and neither input is transposed.
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <vector>

#include "matrix.h"

namespace handzoo {
namespace {

// The multiply-adds below which another thread is not worth waking.
constexpr int64_t kGrain = 1 << 19;

// One thread's working memory and the steps for one pair.
class Pair {
 public:
  Pair(const AffinityInputs& in, bool backward)
      : in_(in),
        channels_(in.unions.channels),
        positions_(in.unions.pixels()),
        group_size_(channels_ / in.groups),
        memory_(
            scratch(ceil_div((channels_ + 2 * positions_) * positions_ * (1 + backward), kLanes))),
        scores_(reinterpret_cast<float*>(memory_.get())),
        attention_(scores_ + positions_ * positions_),
        pooled_(attention_ + positions_ * positions_) {}

  void forward(int64_t pair, const float* hand, const float* biases, float* out) {
    pool(pair, out);
    for (int64_t first = 0; first < channels_; first += group_size_) {
      const auto [mean, inverse_std] = moments(first);
      for (int64_t c = first, row = c * positions_; c < first + group_size_;
           ++c, row += positions_) {
        const Vec centre = splat(mean), scale = splat(inverse_std * in_.weight.as<float>()[c]);
        const Vec bias = splat(biases[c]);
        const float* pooled = pooled_;
        for_vectors(positions_, [=](int64_t i) {
          store(out + row + i,
                (load(pooled + row + i) - centre) * scale + bias + load(hand + row + i));
        });
      }
    }
  }

  // Computes the forward pass again, which is cheaper than keeping it in memory.
  void backward(int64_t pair, const float* grad, const AffinityGradients& out, float* query_grad) {
    const int64_t n = positions_;
    float *pooled_grad = pooled_ + channels_ * n, *score_grad = pooled_grad + channels_ * n;
    float *flipped = score_grad + n * n,
          *union_grad = out.unions.as<float>() + pair * channels_ * n;
    pool(pair, grad);
    for (int64_t first = 0; first < channels_; first += group_size_) {
      norm_backward(first, grad, pooled_grad, out.weight.as<float>() + pair * channels_,
                    out.bias.as<float>() + pair * channels_);
    }
    multiply({union_, 1, n}, pooled_grad, scores_, n, channels_, n, query_grad);
    softmax_backward(scores_, score_grad);
    multiply({union_, n, 1}, score_grad, query_grad, channels_, n, n, union_grad, true);
    transpose_square(attention_, flipped, n);
    multiply({pooled_grad, n, 1}, flipped, union_grad, channels_, n, n, query_);
    transpose_square(score_grad, flipped, n);
    multiply({query_, n, 1}, flipped, union_grad, channels_, n, n, query_, true);
  }

 private:
  // `upcoming` is the pair-sized array that the caller touches next.
  void pool(int64_t pair, const float* upcoming) {
    const int64_t n = positions_;
    union_ = in_.unions.as<float>() + pair * channels_ * n;
    query_ = in_.queries.as<float>() + in_.hand_index.as<int64_t>()[pair] * channels_ * n;
    multiply({union_, 1, n}, query_, scores_, n, channels_, n, upcoming);
    softmax();
    multiply({union_, n, 1}, attention_, pooled_, channels_, n, n, union_ + channels_ * n);
  }

  void softmax() {
    const int64_t n = positions_;
    for_vectors(n, [n, scores = scores_, attention = attention_](int64_t i) {
      Vec peak = load(scores + i), total = {};
      for (int64_t at = i; at < n * n; at += n) {
        const Vec score = load(scores + at);
        peak = score > peak ? score : peak;
      }
      for (int64_t at = i; at < n * n; at += n) {
        const Vec weight = exp_nonpositive(load(scores + at) - peak);
        store(attention + at, weight);
        total += weight;
      }
      const Vec scale = 1.0f / total;
      for (int64_t at = i; at < n * n; at += n) store(attention + at, load(attention + at) * scale);
    });
  }

  void softmax_backward(const float* grad, float* out) const {
    const int64_t n = positions_;
    for_vectors(n, [=, attention = attention_](int64_t i) {
      Vec expected = {};
      for (int64_t at = i; at < n * n; at += n) expected += load(attention + at) * load(grad + at);
      for (int64_t at = i; at < n * n; at += n) {
        store(out + at, load(attention + at) * (load(grad + at) - expected));
      }
    });
  }

  // The mean and inverse standard deviation of the group that starts at channel `first`.
  std::pair<float, float> moments(int64_t first) const {
    const float* group = pooled_ + first * positions_;
    const int64_t count = group_size_ * positions_;
    const float mean = sum(row_total(count, [&](int64_t i) { return load(group + i); })) / count;
    const float squares = sum(row_total(count, [&](int64_t i) {
      const Vec deviation = load(group + i) - mean;
      return deviation * deviation;
    }));
    return {mean, 1 / std::sqrt(squares / count + float(in_.eps))};
  }

  void norm_backward(int64_t first, const float* grad, float* out, float* weight_grad,
                     float* bias_grad) const {
    const int64_t n = positions_;
    const std::pair<float, float> group = moments(first);
    const float* weight = in_.weight.as<float>();
    const auto normal = [&](int64_t at) {
      return (load(pooled_ + at) - group.first) * group.second;
    };
    float shift = 0, slope = 0;
    for (int64_t c = first; c < first + group_size_; ++c) {
      const auto upstream = [&](int64_t i) { return load(grad + c * n + i); };
      bias_grad[c] = sum(row_total(n, upstream));
      weight_grad[c] =
          sum(row_total(n, [&](int64_t i) { return upstream(i) * normal(c * n + i); }));
      shift += weight[c] * bias_grad[c];
      slope += weight[c] * weight_grad[c];
    }
    shift /= group_size_ * n, slope /= group_size_ * n;
    for (int64_t c = first; c < first + group_size_; ++c) {
      for_vectors(n, [&](int64_t i) {
        const int64_t at = c * n + i;
        store(out + at, (load(grad + at) * weight[c] - shift - normal(at) * slope) * group.second);
      });
    }
  }

  const AffinityInputs& in_;
  int64_t channels_, positions_, group_size_;
  std::unique_ptr<Vec[]> memory_;
  float *scores_, *attention_, *pooled_;
  const float *union_ = nullptr, *query_ = nullptr;
};

int64_t pairs_per_task(const Array& unions) {
  return ceil_div(kGrain, unions.channels * unions.pixels() * unions.pixels());
}

void add_to(float* total, const float* term, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(total + i, load(total + i) + load(term + i));
  for (; i < count; ++i) total[i] += term[i];
}

}  // namespace

bool affinity_forward(const AffinityInputs& in, Array hands, Array bias, Array out) {
  if (in.unions.pixels() < kLanes) return false;
  const int64_t size = in.unions.channels * in.unions.pixels();
  parallel_for(in.unions.batch, pairs_per_task(in.unions), [&](int64_t begin, int64_t end) {
    Pair worker(in, false);
    for (int64_t pair = begin; pair < end; ++pair) {
      const float* hand = hands.as<float>() + in.hand_index.as<int64_t>()[pair] * size;
      worker.forward(pair, hand, bias.as<float>(), out.as<float>() + pair * size);
    }
  });
  return true;
}

bool affinity_backward(const AffinityInputs& in, Array grad, const AffinityGradients& out) {
  if (in.unions.pixels() < kLanes) return false;
  const int64_t size = in.unions.channels * in.unions.pixels();
  const int64_t* hand_of = in.hand_index.as<int64_t>();
  std::vector<int64_t> order(in.unions.batch);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](auto a, auto b) { return hand_of[a] < hand_of[b]; });
  float *query_grads = out.queries.as<float>(), *hand_grads = out.hands.as<float>();
  std::fill_n(query_grads, in.queries.batch * size, 0.0f);
  std::fill_n(hand_grads, in.queries.batch * size, 0.0f);

  // A thread that starts among a hand's pairs sums them apart. Adding those sums afterwards, in
  // order, keeps the result the same from run to run.
  std::map<int64_t, std::vector<float>> set_apart;
  std::mutex mutex;
  parallel_for(order.size(), pairs_per_task(in.unions), [&](int64_t begin, int64_t end) {
    Pair worker(in, true);
    const int64_t shared_hand = begin > 0 ? hand_of[order[begin - 1]] : -1;
    std::vector<float> apart(hand_of[order[begin]] == shared_hand ? 2 * size : 0);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t pair = order[i], hand = hand_of[pair];
      const float* upstream = grad.as<float>() + grad.offset(pair);
      worker.backward(pair, upstream, out,
                      hand == shared_hand ? &apart[0] : query_grads + hand * size);
      add_to(hand == shared_hand ? &apart[size] : hand_grads + hand * size, upstream, size);
    }
    const std::lock_guard<std::mutex> lock(mutex);
    if (!apart.empty()) set_apart[begin] = std::move(apart);
  });
  for (const auto& [begin, sums] : set_apart) {
    add_to(query_grads + hand_of[order[begin]] * size, &sums[0], size);
    add_to(hand_grads + hand_of[order[begin]] * size, &sums[size], size);
  }
  return true;
}

}  // namespace handzoo
