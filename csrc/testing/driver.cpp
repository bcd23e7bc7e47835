// Runs one kernel without torch, for sanitizers and emulators.
//
// Usage: driver KERNEL ARGUMENT..., in the order of the kernel's schema. A tensor is seven
// arguments: a file that is read and written back, its dtype, whether it is channels-last, and four
// sizes. Prints whether the kernel took the job.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "../kernels.h"

namespace handzoo {

void parallel_for(int64_t count, int64_t, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t share = ceil_div(count, 3);
  std::vector<std::thread> threads;
  for (int64_t begin = 0; begin < count; begin += share) {
    threads.emplace_back(body, begin, std::min(begin + share, count));
  }
  for (std::thread& thread : threads) thread.join();
}

std::shared_ptr<void> allocate_on_device(int64_t bytes) {
  return {std::memset(std::malloc(bytes), 0xff, bytes), std::free};
}

class Arguments {
 public:
  explicit Arguments(char** words) : next_(words) {}

  ~Arguments() {
    for (const auto& [path, bytes] : files_) {
      std::ofstream(path, std::ios::binary).write(bytes.data(), bytes.size());
    }
  }

  int64_t integer() { return std::atoll(*next_++); }
  double real() { return std::atof(*next_++); }

  Array array() {
    const char* path = *next_++;
    auto& bytes = files_.emplace_back(path, std::filesystem::file_size(path)).second;
    std::ifstream(path, std::ios::binary).read(bytes.data(), bytes.size());
    return {bytes.data(), Dtype(integer()), integer() != 0, integer(),
            integer(),    integer(),        integer()};
  }

 private:
  char** next_;
  std::vector<std::pair<const char*, std::vector<char>>> files_;
};

bool run(const std::string& kernel, Arguments args) {
  const Array first = args.array(), second = args.array();
  if (kernel == "xcorr") {
    const bool full = args.integer();
    return xcorr(first, second, args.array(), full);
  }
  const Array unions = args.array(), hand_index = args.array(), weight = args.array();
  const Array bias = kernel == "affinity_forward" ? args.array() : Array{};
  const AffinityInputs in = {first, unions, hand_index, weight, args.integer(), args.real()};
  if (kernel == "affinity_forward") return affinity_forward(in, second, bias, args.array());
  return affinity_backward(in, second,
                           {args.array(), args.array(), args.array(), args.array(), args.array()});
}

}  // namespace handzoo

int main(int, char** words) {
  std::printf("%d", handzoo::run(words[1], handzoo::Arguments(words + 2)));
}
