// Prints this machine's limits on all threads: its f32 multiply-add rate, in
// flops a millisecond, and the milliseconds for a copy that moves the given
// number of bytes, reads and writes together.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <omp.h>
#include <vector>

namespace {

#ifdef __AVX512F__
using Vector [[gnu::vector_size(64)]] = float;
#else
using Vector [[gnu::vector_size(32)]] = float;
#endif

template <typename Work>
double leastMilliseconds(Work work) {
  double least = 1e9;
  for (int round = 0; round < 20; ++round) {
    auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double, std::milli>(
                                std::chrono::steady_clock::now() - start)
                                .count());
  }
  return least;
}

double flopsPerMillisecond() {
  constexpr int chains = 12, steps = 1'000'000,
                lanes = sizeof(Vector) / sizeof(float);
  static volatile float opaque = 0.5;
  double milliseconds = leastMilliseconds([] {
#pragma omp parallel
    {
      std::array<Vector, chains> sums{};
      for (Vector &sum : sums)
        sum += opaque;
      Vector factor = sums.front();
      for (int step = 0; step < steps; ++step)
        for (Vector &sum : sums)
          sum = __builtin_elementwise_fma(sum, factor, factor);
      for (Vector sum : sums)
        for (int lane = 0; lane < lanes; ++lane)
          opaque = std::min(sum[lane], 0.5F);
    }
  });
  return 2.0 * chains * steps * lanes * omp_get_max_threads() / milliseconds;
}

double copyMilliseconds(size_t bytes) {
  std::vector<Vector> from(bytes / 2 / sizeof(Vector)), to(from.size());
  return leastMilliseconds([&] {
#pragma omp parallel for
    for (size_t i = 0; i < from.size(); ++i)
      to[i] = from[i];
  });
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 2)
    return std::fputs("usage: rp-probe BYTES\n", stderr), 1;
  std::printf("%g %g\n", flopsPerMillisecond(),
              copyMilliseconds(std::strtoull(argv[1], nullptr, 10)));
}
