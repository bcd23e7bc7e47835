// Depth-wise correlation: picks the cheapest of three methods and shares it among the threads.
#include <vector>

#include "xcorr_direct.h"
#include "xcorr_spectral.h"

namespace handzoo {
namespace {

// The multiply-adds below which another thread is not worth waking.
constexpr int64_t kGrain = 1 << 15;

int64_t padded_width(const XcorrShape& s) { return s.width + 2 * s.pad_x; }
int64_t padded_size(const XcorrShape& s) { return (s.height + 2 * s.pad_y) * padded_width(s); }
int64_t padded_row(const XcorrShape& s, int64_t y) {
  return (y + s.pad_y) * padded_width(s) + s.pad_x;
}

// Vectors span columns, so contiguous planes are used where they lie.
void by_plane(const XcorrShape& s, Array search, Array filter, Array out, int64_t cost) {
  const int64_t planes = search.batch * search.channels, filters = filter.batch * filter.channels;
  const int64_t steps = direct_steps(s, ceil_div(s.out_width, kLanes));
  parallel_for(planes, ceil_div(kGrain * kLanes, cost), [&](int64_t begin, int64_t end) {
    std::vector<float> padded(s.full ? padded_size(s) : 0), reversed(s.full ? filter.pixels() : 0);
    for (int64_t plane = begin; plane < end; ++plane) {
      const float* image = search.as<float>() + plane * search.pixels();
      const float* taps = filter.as<float>() + plane % filters * filter.pixels();
      float* result = out.as<float>() + plane * out.pixels();
      if (s.full) {
        for (int64_t y = 0; y < s.height; ++y) {
          std::copy_n(image + y * s.width, s.width, &padded[padded_row(s, y)]);
        }
        std::reverse_copy(taps, taps + filter.pixels(), reversed.begin());
      }
      correlate_directly(s, s.full ? padded.data() : image, s.full ? reversed.data() : taps, result,
                         {{{image + search.pixels(), search.pixels(), steps},
                           {result + out.pixels(), out.pixels(), steps}}});
    }
  });
}

// Vectors span channels, so no size leaves lanes idle, but contiguous planes must be transposed.
void by_block(const XcorrShape& s, Array search, Array filter, Array out, int64_t cost,
              const SpectralCorrelation* spectral) {
  const int64_t blocks = ceil_div(search.channels, kLanes);
  const int64_t steps = spectral ? spectral->steps() : direct_steps(s, s.out_width);
  const auto planes = [&](const Array& array, int64_t task) {
    return Planes(array, task / blocks, task % blocks * kLanes);
  };
  parallel_for(search.batch * blocks, ceil_div(kGrain, cost), [&](int64_t begin, int64_t end) {
    const int64_t work_size = std::max(padded_size(s), spectral ? spectral->scratch_size() : 0);
    const auto memory = scratch(filter.pixels() + out.pixels() + work_size);
    Vec *taps = memory.get(), *result = taps + filter.pixels(), *work = result + out.pixels();
    for (int64_t task = begin; task < end; ++task) {
      const Planes image = planes(search, task), target = planes(out, task);
      const Planes next = planes(search, std::min(task + 1, end - 1));
      planes(filter, task).read(0, filter.pixels(), taps);
      if (s.full) std::reverse(taps, taps + filter.pixels());
      const Lookahead upcoming = {next.prefetcher(steps), target.prefetcher(steps)};
      if (!spectral || !spectral->run(image, taps, result, work, upcoming)) {
        if (s.full) std::fill_n(work, padded_size(s), Vec{});
        for (int64_t y = 0; y < s.height; ++y) {
          image.read(y * s.width, s.width, work + padded_row(s, y));
        }
        correlate_directly(s, work, taps, result, upcoming);
      }
      target.write(result);
    }
  });
}

}  // namespace

bool xcorr(Array search, Array filter, Array out, bool full) {
  const bool contiguous = !search.channels_last && !filter.channels_last;
  merge_batch_into_channels(search, filter, out);
  const XcorrShape s(search, filter, full);
  const SpectralCorrelation spectral(s);
  // Costs are in vector multiply-adds for kLanes channels.
  constexpr int64_t kCopy = 5;
  const int64_t per_column = s.out_height * filter.pixels();
  const int64_t arithmetic = std::min(spectral.cost(), per_column * s.out_width);
  const int64_t block_cost =
      arithmetic + kCopy * (search.pixels() + filter.pixels() + out.pixels());
  const int64_t plane_cost = per_column * ceil_div(s.out_width, kLanes) * kLanes;
  const int64_t lanes = ceil_div(search.channels, kLanes) * kLanes;
  if (contiguous && s.out_width >= kLanes && plane_cost * search.channels <= block_cost * lanes) {
    by_plane(s, search, filter, out, plane_cost);
  } else {
    by_block(s, search, filter, out, block_cost,
             arithmetic == spectral.cost() ? &spectral : nullptr);
  }
  return true;
}

}  // namespace handzoo
