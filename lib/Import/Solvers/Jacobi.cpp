// Eigenvalues and singular values by blocked Jacobi rotations. The rows are cut
// into groups of two blocks. One sweep of rotations within each group's small
// matrix gives a unitary matrix, which a dot applies to the full rows. The
// blocks then change partners as in a round-robin tournament, and are back in
// order after a full sweep.

#include "rp/Import/Solvers/Algorithms.h"

#include "rp/Emit/Rounding.h"

using namespace mlir;

namespace rp::algorithms {
namespace {

constexpr int64_t largestGroup = 32, mostSweeps = 60;

double epsilonOf(const Tensor &a) {
  return std::ldexp(1.0, -layoutOf(a.partType()).mantissaBits);
}

/// Returns a power of two near each matrix's largest magnitude, and the
/// matrices divided by it. Their squares then neither overflow nor underflow.
std::pair<Tensor, Tensor> normalized(const Tensor &a) {
  Steps::Guard exact = a.steps->withoutSites();
  FloatLayout layout = layoutOf(a.partType());
  Tensor most =
      greatest(max(abs(a.real()), abs(a.imag())), {rowDim, columnDim});
  most = max(most, most.like(std::ldexp(1.0, layout.minExponent())));
  Tensor scale = apply<Exp2Op>(min(apply<FloorOp>(apply<Log2Op>(most)),
                                   most.like(layout.maxExponent())));
  scale = select(most < HUGE_VAL, scale, NAN);
  return {scale, a / scale};
}

/// The indices that sort a row's values in ascending order.
Tensor orderOf(const Tensor &values) {
  Steps &b = *values.steps;
  Value inputs[] = {values.re, columnsOf(values).to(values.shape()).re};
  auto sort = SortOp::create(b.here(), ValueRange(inputs).getTypes(), inputs,
                             columnDim, BoolAttr());
  OpBuilder::InsertionGuard guard(b);
  Type value = scalarOf(values.partType()), index = scalarOf(b.getI32Type());
  Block *body = b.createBlock(&sort.getBody(), {}, {value, value, index, index},
                              SmallVector<Location>(4, b.getLoc()));
  ReturnOp::create(
      b, b.compare(Direction::LT, body->getArgument(0), body->getArgument(1)));
  return {b, sort.getResult(1)};
}

class Jacobi {
public:
  /// With `isOneSided` it makes the rows of `a` orthogonal, and otherwise it
  /// makes a Hermitian `a` diagonal.
  Jacobi(const Tensor &a, bool isOneSided)
      : batch(a.size(0)), n(a.size(rowDim)),
        groups(llvm::divideCeilSigned(n, largestGroup)),
        size(groups == 1 ? n : 2 * llvm::divideCeilSigned(n, 2 * groups)),
        isOneSided(isOneSided), epsilon(epsilonOf(a)) {
    // Rows of zeros are never rotated.
    int64_t padded = groups * size;
    matrix = a.pad(rowDim, padded);
    if (!isOneSided)
      matrix = matrix.pad(columnDim, padded);
    basis = identity(a, padded, n);
    converge();
    matrix = matrix.slice(rowDim, 0, n);
    basis = basis.slice(rowDim, 0, n);
    // Rounding errors scale a row of the basis and the same row of the matrix
    // equally.
    squares = transposed(sum((basis * basis.conj()).real(), columnDim));
    basis = basis / transposed(sqrt(squares));
  }

  /// `basis` is unitary. `matrix` is `basis` * `a`, further multiplied by the
  /// adjoint of `basis` unless one-sided. Its rows are still scaled by rounding
  /// errors, which `squares` measures: the squared row norms of the basis
  /// before it was normalized.
  Tensor matrix, basis, squares;

private:
  /// The rotations of round `round` within each small matrix, as one unitary
  /// matrix. Also returns the absolute and relative sizes of the entries that
  /// they eliminate.
  Tensors rotationsOf(const Tensor &small, const Tensor &round,
                      const Tensor &isActive) const {
    // Round-robin pairing. With an odd size, each row sits out one round. With
    // an even size, it pairs with the last row in that round instead.
    Tensor i = rowsOf(small), odd = i.number(size - 1 + size % 2);
    Tensor partner = (round + round + odd - i) % odd;
    if (size % 2 == 0)
      partner = select(i == odd, round, select(i == round, odd, partner));
    Tensor low = min(i, partner), high = max(i, partner);
    auto entry = [&](const Tensor &row, const Tensor &column) {
      return small.reshape({batch * groups, size * size, 1})
          .take(rowDim, row * i.number(size) + column);
    };
    Tensor first = entry(low, low).real(), second = entry(high, high).real();
    Tensor off = entry(low, high), length = abs(off), rotates, plain, relative;
    {
      Steps::Guard steering = small.steps->withoutSites();
      Tensor scale = max(sqrt(abs(first)) * sqrt(abs(second)),
                         length.like(std::pow(epsilon, isOneSided ? 3 : 1)));
      rotates = isActive & (low != high) & (length > scale * (2 * epsilon));
      plain = select(rotates, length, 0);
      relative = min(plain / scale, length.like(1));
    }
    Tensor half = (second - first) * 0.5, sum = abs(half) + hypot(half, length);
    rotates = rotates & (sum > 0);
    Tensor tangent = select(rotates, off, 0) /
                     select(rotates, select(half < 0, -sum, sum), 1);
    Tensor cosine = 1 / hypot(sum.like(1), abs(tangent)),
           sine = tangent * cosine;
    Tensor j = columnsOf(small);
    return {
        select(j == i, cosine,
               select(j == partner, select(i == low, -sine, sine.conj()), 0)),
        plain, relative};
  }

  /// The product of one sweep's rotations within each small matrix. Also
  /// returns, for each whole matrix, a row with the largest absolute and
  /// relative sizes that were eliminated.
  std::pair<Tensor, Tensor> sweepWithin(const Tensor &small,
                                        const Tensor &isActive) const {
    Steps::Guard scope = small.steps->within("rotations");
    Tensors done =
        loop(size - 1 + size % 2, 1,
             {small, identity(small, size, size),
              small.real().zeros({batch * groups, size, 2})},
             [&](const Tensor &round, ArrayRef<Tensor> now) {
               Tensors found = rotationsOf(now[0], round, isActive);
               Tensor rotated = dot(matmul(found[0], now[0]), columnDim,
                                    found[0].conj(), columnDim, 1);
               Tensor product = matmul(found[0], now[1]);
               Steps::Guard steering = small.steps->withoutSites();
               Tensor removed =
                   concatenate(columnDim, ArrayRef(found).drop_front());
               return Tensors{rotated, product, max(now[2], removed)};
             });
    return {done[1],
            greatest(done[2].reshape({batch, groups * size, 2}), rowDim)};
  }

  Tensor inGroups(const Tensor &rows) const {
    return rows.reshape({batch * groups, size, rows.size(columnDim)});
  }

  Tensor smallMatricesOf(const Tensor &a) const {
    if (isOneSided) {
      Steps::Guard scope = a.steps->within("gram");
      return dot(inGroups(a), columnDim, inGroups(a).conj(), columnDim, 1);
    }
    Tensor row = rowsOf(a), count = a.number(groups);
    return inGroups(a.reshape({batch, groups * size * groups, size})
                        .take(rowDim, row * count + row / a.number(size)));
  }

  /// Rotates each group's rows, and moves the blocks to their next partners.
  /// The first block stays; the other even ones move up and the odd ones down.
  Tensor rotate(const Tensor &rotation, const Tensor &rows) const {
    Steps::Guard scope = rows.steps->within("update");
    Tensor rotated = matmul(rotation, inGroups(rows)).reshape(rows.shape());
    if (groups == 1)
      return rotated;
    Tensor half = rows.number(size / 2), block = rowsOf(rows) / half;
    Tensor from =
        select(block % 2 == 0, select(block > 2, block - 2, block / 2),
               min(block + 2, rows.number(2 * groups)));
    from = select(from == rows.number(2 * groups), from - 2, from);
    return rotated.take(rowDim, from * half + rowsOf(rows) % half);
  }

  Tensors sweep(ArrayRef<Tensor> state, const Tensor &isActive) const {
    Tensor eachGroup =
        isActive.to({batch, groups, 1}).reshape({batch * groups, 1, 1});
    return loop(2 * groups - 1, 1,
                {state[0], state[1], state[0].real().zeros({batch, 1, 2})},
                [&](const Tensor &, ArrayRef<Tensor> now) {
                  auto [rotation, removed] =
                      sweepWithin(smallMatricesOf(now[0]), eachGroup);
                  Tensor a = rotate(rotation, now[0]);
                  if (!isOneSided)
                    a = rotate(rotation, adjoint(a));
                  Tensor vectors = rotate(rotation, now[1]);
                  Steps::Guard steering = a.steps->withoutSites();
                  return Tensors{a, vectors, now[2] + removed * removed};
                });
  }

  /// A matrix has converged after a sweep without a rotation. In a narrow
  /// format that may never happen, so iteration also stops once the eliminated
  /// entries no longer shrink.
  void converge() {
    constexpr int64_t patience = 3;
    Tensors done = repeat(
        {matrix, basis, matrix.like(HUGE_VAL).to({batch, 1, 2}),
         matrix.number(patience).to({batch, 1, 1}), matrix.number(0)},
        [&](ArrayRef<Tensor> now) {
          return (greatest(now[3], int64_t{0}) > 0) & (now[4] < mostSweeps);
        },
        [&](ArrayRef<Tensor> now) {
          Tensors next = sweep(now, now[3] > 0);
          Steps::Guard steering = matrix.steps->withoutSites();
          Tensor removed = next[2];
          Tensor gains = greatest(removed < now[2] * 0.8, columnDim);
          Tensor left = select(gains, now[3].like(patience), now[3] - 1);
          left = select(greatest(removed, columnDim) > 0, left, 0);
          return Tensors{next[0], next[1], min(now[2], removed), left,
                         now[4] + 1};
        });
    matrix = done[0];
    basis = done[1];
  }

  int64_t batch, n, groups, size;
  bool isOneSided;
  double epsilon;
};

} // namespace

Eigen decomposeHermitian(const Tensor &a, bool isSorted) {
  Steps::Guard scope = a.steps->within("eigh");
  Tensor i = rowsOf(a), j = columnsOf(a);
  auto [scale, scaled] =
      normalized(select(i > j, a, select(i == j, a.real(), adjoint(a))));
  Jacobi found(scaled, /*isOneSided=*/false);
  Tensor values = diagonalOf(found.matrix).real() / found.squares * scale;
  if (!isSorted)
    return {values, adjoint(found.basis)};
  Tensor order = orderOf(values);
  return {pickEach(values, columnDim, order),
          adjoint(pickEach(found.basis, rowDim, order))};
}

SVD decomposeSingular(const Tensor &a, bool isFull) {
  if (a.size(rowDim) > a.size(columnDim)) {
    SVD other = decomposeSingular(adjoint(a), isFull);
    return {other.values, adjoint(other.vh), adjoint(other.u)};
  }
  Steps::Guard scope = a.steps->within("svd");
  auto [scale, scaled] = normalized(a);
  Jacobi found(scaled, /*isOneSided=*/true);
  Tensor rows = found.matrix;
  Tensor values = transposed(sum((rows * rows.conj()).real(), columnDim));
  values = sqrt(values / found.squares) * scale;
  Tensor order = orderOf(-values);

  // A zero row cannot be normalized, but QR still gives it an orthogonal
  // direction.
  Reflectors q = factorQR(pickEach(rows, rowDim, order));
  int64_t n = a.size(columnDim);
  Tensor vh = reflect(q, identity(a, isFull ? n : a.size(rowDim), n),
                      /*isAdjoint=*/false);
  Tensor u = pickEach(found.basis, rowDim, order);
  u = select(transposed(diagonalOf(q.lines)).real() < 0, -u, u);
  return {pickEach(values, columnDim, order), adjoint(u), vh};
}

} // namespace rp::algorithms
