#pragma once

#include <utility>

#include "kernels.h"

namespace handzoo {

// A correlation over search planes that have `pad_y` and `pad_x` zeros on each side. The full
// convolution is the same sum, with padding and the filter reversed.
struct XcorrShape {
  XcorrShape(const Array& search, const Array& filter, bool full)
      : full(full),
        height(search.height),
        width(search.width),
        rows(filter.height),
        columns(filter.width),
        pad_y(full ? rows - 1 : 0),
        pad_x(full ? columns - 1 : 0),
        out_height(height + 2 * pad_y - rows + 1),
        out_width(width + 2 * pad_x - columns + 1) {}

  // The filter rows that meet the search plane in output rows [y, y + count).
  constexpr int64_t first_row(int64_t y, int64_t count) const {
    return pad_y < y + count ? 0 : pad_y - y - count + 1;
  }
  constexpr int64_t end_row(int64_t y) const {
    return rows < height + pad_y - y ? rows : height + pad_y - y;
  }

  bool full;
  int64_t height, width, rows, columns, pad_y, pad_x, out_height, out_width;
};

// Where samples follow each other as channels do, one task can span several of them.
inline void merge_batch_into_channels(Array& search, Array& filter, Array& out) {
  if (search.channels_last || filter.channels_last || filter.batch != search.batch) return;
  for (Array* array : {&search, &filter, &out}) array->channels *= std::exchange(array->batch, 1);
}

}  // namespace handzoo
