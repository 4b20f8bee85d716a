// Philox 4x32-10 and Threefry 2x32-20, of Salmon et al., with XLA's choice of
// counters. The state is a key and then a counter.

#include "rp/Import/Solvers/Algorithms.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

Tensor asWords(const Tensor &x, unsigned bits) {
  return x.convert(x.steps->getIntegerType(bits, /*isSigned=*/false));
}
Tensor lowHalf(const Tensor &x) { return asWords(x, 32); }
Tensor highHalf(const Tensor &x) { return asWords(x >> 32, 32); }
Tensor joinHalves(const Tensor &low, const Tensor &high) {
  return asWords(low, 64) | (asWords(high, 64) << 32);
}

Tensor wordOf(const Tensor &state, int64_t number) {
  return state.slice(0, number, number + 1);
}

Tensor countersFrom(const Tensor &first, int64_t count) {
  Steps &b = *first.steps;
  return first + Tensor(b, b.here().make<IotaOp>(
                               typeOf(first.re).clone(ArrayRef(count)), 0));
}

/// Interleaves `parts`, each of `outer * inner` elements, in runs of `inner`.
Tensor inTurns(ArrayRef<Tensor> parts, int64_t outer, int64_t inner) {
  return concatenate(1, llvm::map_to_vector(parts, [&](const Tensor &x) {
                       return x.reshape({outer, 1, inner});
                     }));
}

std::array<Tensor, 2> threefry(const Tensor &key, const Tensor &counters) {
  constexpr int turns[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Tensor keys[3] = {lowHalf(key), highHalf(key), {}};
  keys[2] = keys[0] ^ keys[1] ^ 0x1BD11BDA;
  Tensor x = lowHalf(counters) + keys[0], y = highHalf(counters) + keys[1];
  for (int group = 1; group <= 5; ++group) {
    for (int turn : turns[(group + 1) % 2]) {
      x = x + y;
      y = ((y << turn) | (y >> (32 - turn))) ^ x;
    }
    x = x + keys[group % 3];
    y = y + (keys[(group + 1) % 3] + group);
  }
  return {x, y};
}

} // namespace

Drawn drawPhilox(const Tensor &state, ArrayRef<int64_t> shape, bool isWide) {
  int64_t count = product(shape), each = isWide ? 2 : 4,
          blocks = llvm::divideCeilSigned(count, each);
  // A two-word state also uses its key as the high word of the counter.
  bool isLong = state.size(0) > 2;
  Tensor key = wordOf(state, 0), low = wordOf(state, 1);
  auto highFor = [&](const Tensor &counters) {
    return wordOf(state, isLong ? 2 : 0) + asWords(counters < low, 64);
  };
  Tensor lows = countersFrom(low, blocks), highs = highFor(lows);
  Tensors x{lowHalf(lows), highHalf(lows), lowHalf(highs), highHalf(highs)};
  Tensor first = lowHalf(key), second = highHalf(key);
  for (int round = 0; round < 10; ++round) {
    Tensor one = first.like(0xD2511F53), other = first.like(0xCD9E8D57);
    x = {apply<MulhiOp>({x[2], other}) ^ x[1] ^ first, x[2] * other,
         apply<MulhiOp>({x[0], one}) ^ x[3] ^ second, x[0] * one};
    first = first + 0x9E3779B9;
    second = second + 0xBB67AE85;
  }
  if (isWide)
    x = {joinHalves(x[0], x[1]), joinHalves(x[2], x[3])};
  Tensors next{key, low + static_cast<double>(blocks)};
  if (isLong)
    next.push_back(highFor(next[1]));
  return {concatenate(0, next), inTurns(x, blocks, 1)
                                    .reshape(blocks * each)
                                    .slice(0, 0, count)
                                    .reshape(shape)};
}

Drawn drawThreefry(const Tensor &state, ArrayRef<int64_t> shape, bool isWide) {
  // For 32-bit output, each pair of results is placed along the first dimension
  // of even size, or else along the longest.
  Dims sizes = shape.empty() ? Dims{1} : Dims(shape);
  auto *even = llvm::find_if(sizes, [](int64_t n) { return n % 2 == 0; });
  int64_t dim =
      (even == sizes.end() ? llvm::max_element(sizes) : even) - sizes.begin();
  int64_t wanted = sizes[dim];
  if (!isWide)
    sizes[dim] = (wanted + 1) / 2;
  int64_t count = product(sizes);
  Tensor key = wordOf(state, 0), first = wordOf(state, 1);
  auto [x, y] = threefry(key, countersFrom(first, count));
  Tensor next = concatenate(0, {key, first + static_cast<double>(count)});
  if (isWide)
    return {next, joinHalves(x, y).reshape(shape)};
  Tensor pairs = inTurns({x, y}, product(ArrayRef(sizes).take_front(dim + 1)),
                         product(ArrayRef(sizes).drop_front(dim + 1)));
  sizes[dim] *= 2;
  return {next, pairs.reshape(sizes).slice(dim, 0, wanted).reshape(shape)};
}

} // namespace rp::algorithms
