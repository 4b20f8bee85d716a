// Chooses the codes and scales of one matrix.
//
// With H = L L', the error of a layer's results is |(W - Q) L|^2. Column j of
// that product involves only the columns from j on. So GPTQ rounds the last
// column first, and then each earlier one to the value that cancels its term.
// That needs no inverse of H.

#include "MatrixFit.h"

#include "WeightGrid.h"
#include "rp/Import/Solvers/Algorithms.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// Each diagonal element d grows by `share * (d + medians * median(d))`. The
/// mean would be that of a few outliers. The share grows as the tokens become
/// fewer than the columns, since the fit would then follow their noise.
constexpr double leastShare = 0.01, medians = 4;

/// The columns that GPTQ rounds before one product passes their errors on.
constexpr int64_t blockColumns = 32;

Tensor batched(const Tensor &matrix) {
  return matrix.reshape({1, matrix.size(0), matrix.size(1)});
}
Tensor unbatched(const Tensor &matrices) {
  return matrices.reshape({matrices.size(1), matrices.size(2)});
}

/// Takes the factor, and for each position the weights of its column, their
/// scales and their zero points. Returns their codes.
Tensor roundInTurn(const WeightGrid &grid, const Tensor &factor,
                   const Tensor &weights, const WeightGrid::Scales &scales) {
  using algorithms::Span, algorithms::rowsIn, algorithms::withRows;
  int64_t count = factor.size(0),
          padded = static_cast<int64_t>(llvm::alignTo(count, blockColumns));
  auto prepare = [&](const Tensor &x) { return batched(x.pad(0, padded)); };
  Tensor all = prepare(weights), allScales = prepare(scales.scales),
         allZeros = prepare(scales.zeros);
  // Row j holds the share of each later column's error that column j takes.
  Tensor shares = batched(factor.permute({1, 0}));
  shares = shares / algorithms::transposed(algorithms::diagonalOf(shares));
  shares = shares.pad(1, padded).pad(2, padded);
  Tensor none = all.zeros(all.shape());
  Tensor codes = algorithms::loop(
      padded, blockColumns, {none, none},
      [&](const Tensor &done, ArrayRef<Tensor> state) {
        Span block{static_cast<double>(padded - blockColumns) - done,
                   blockColumns};
        Tensor own = rowsIn(all, block),
               near = algorithms::part(shares, block, block),
               wanted =
                   own + algorithms::matmul(rowsIn(shares, block), state[1]),
               empty = own.zeros(own.shape());
        Tensors found = algorithms::loop(
            blockColumns, 1, {empty, empty},
            [&](const Tensor &step, ArrayRef<Tensor> now) {
              Span row{(blockColumns - 1) - step, 1},
                  column{block.start + row.start, 1};
              WeightGrid::Scales here{rowsIn(allScales, column),
                                      rowsIn(allZeros, column)};
              Tensor code = grid.codesOf(
                  rowsIn(wanted, row) +
                      algorithms::matmul(rowsIn(near, row), now[1]),
                  here);
              return Tensors{
                  withRows(now[0], row.start, code),
                  withRows(now[1], row.start,
                           rowsIn(own, row) - grid.valuesOf(code, here))};
            });
        return Tensors{withRows(state[0], block.start, found[0]),
                       withRows(state[1], block.start, found[1])};
      })[0];
  return unbatched(codes).slice(0, 0, count);
}

FailureOr<float> findAmax(Routines &routines, const MatrixProblem &problem) {
  if (problem.format.scaling != Scaling::NVFP4)
    return 0.0F;
  if (problem.format.scale.amax)
    return static_cast<float>(*problem.format.scale.amax);
  FailureOr<Array> largest =
      routines.compute("amax", problem.matrix, [](ArrayRef<Tensor> given) {
        return largestOf(given[0]);
      });
  if (failed(largest))
    return failure();
  // The largest E4M3 scale times the largest code.
  constexpr float top = 448 * 6;
  float amax = floatsOf(*largest)[0];
  if (amax == 0)
    return top;
  return problem.hasExactGlobalScale
             ? top * std::exp2(std::ceil(std::log2(amax / top)))
             : amax;
}

} // namespace

FailureOr<HessianFactor> HessianFactor::of(Routines &routines,
                                           const Moments &moments) {
  const ArrayView &hessian = moments.hessian;
  int64_t count = hessian.type.getDimSize(0);
  auto diagonalOf = [&](const ArrayView &square, int64_t column) {
    return floatsOf(square)[column * (count + 1)];
  };
  HessianFactor factor;
  factor.order.resize(count);
  std::iota(factor.order.begin(), factor.order.end(), 0);
  factor.positions = factor.order;
  std::ranges::sort(factor.order, {}, [&](int32_t column) {
    return std::pair(diagonalOf(hessian, column), column);
  });
  for (auto [position, column] : llvm::enumerate(factor.order))
    factor.positions[column] = static_cast<int32_t>(position);
  auto used = ArrayRef(factor.order).drop_while([&](int32_t column) {
    return diagonalOf(hessian, column) == 0;
  });
  double median = used.empty() ? 0 : diagonalOf(hessian, used[used.size() / 2]),
         share = leastShare + static_cast<double>(count) /
                                  static_cast<double>(moments.tokens);
  for (double more : {1, 10, 100}) {
    std::vector<float> damping;
    damping.reserve(factor.order.size());
    for (int32_t column : factor.order)
      damping.push_back(static_cast<float>(
          more * share * (diagonalOf(hessian, column) + medians * median)));
    FailureOr<Array> lower = routines.compute(
        "factor",
        {hessian, routines.view(factor.order),
         routines.view(damping, {1, count})},
        [](ArrayRef<Tensor> given) {
          Tensor row = given[0].positions(0), column = given[0].positions(1),
                 whole =
                     select(row >= column, given[0], given[0].permute({1, 0})),
                 sorted = whole.take(0, given[1]).take(1, given[1]);
          sorted = select(row == column, sorted + given[2], sorted);
          return select(row >= column,
                        unbatched(algorithms::cholesky(batched(sorted))), 0);
        });
    if (failed(lower))
      return failure();
    if (std::isfinite(diagonalOf(*lower, count - 1))) {
      factor.lower = *lower;
      break;
    }
    factor.hasMoreDamping = true;
  }
  return factor;
}

FailureOr<Array> HessianFactor::correct(Routines &routines,
                                        const ArrayView &matrix,
                                        const Moments &moments) const {
  return routines.compute(
      Twine("correct") + Twine(moments.isDriftOfInputs),
      {matrix, moments.drift, lower, routines.view(order),
       routines.view(positions)},
      [&](ArrayRef<Tensor> given) {
        Tensor factor = batched(given[2]),
               half = algorithms::solveTriangular(
                   factor, batched(given[1].take(0, given[3])),
                   /*isLower=*/true,
                   /*hasUnitDiagonal=*/false),
               change = algorithms::solveTriangular(
                   algorithms::transposed(factor), half, /*isLower=*/false,
                   /*hasUnitDiagonal=*/false);
        change = unbatched(change).take(0, given[4]);
        return given[0] + (moments.isDriftOfInputs
                               ? dot(given[0], 1, change, 1, 0)
                               : change.permute({1, 0}));
      });
}

std::vector<float> HessianFactor::importance() const {
  std::vector<float> each;
  each.reserve(positions.size());
  for (int32_t position : positions)
    each.push_back(static_cast<float>(
        std::pow(floatsOf(lower)[position * (positions.size() + 1)], 2)));
  return each;
}

FailureOr<MatrixCodes> fitMatrix(Routines &routines,
                                 const MatrixProblem &problem) {
  WeightGrid grid(problem.format, problem.matrix.type.getShape());
  std::string format = problem.format.str();
  FailureOr<float> amax = findAmax(routines, problem);
  if (failed(amax))
    return failure();
  SmallVector<ArrayView> inputs{problem.matrix, routines.view(*amax, {1, 1})};
  if (!problem.importance.empty())
    inputs.push_back(routines.view(problem.importance, grid.shape[1]));
  FailureOr<Arrays> scales =
      routines.run("scales " + format, inputs, [&](ArrayRef<Tensor> given) {
        auto [each, zeros] = given.size() > 2
                                 ? grid.bestScales(given[0], given[1], given[2])
                                 : grid.ownScales(given[0], given[1]);
        return Tensors{each, zeros};
      });
  if (failed(scales))
    return failure();

  inputs = {problem.matrix, (*scales)[0], (*scales)[1]};
  std::vector<int32_t> groups;
  if (const HessianFactor *factor = problem.factor) {
    for (int32_t column : factor->order)
      groups.push_back(column / static_cast<int32_t>(grid.extents[1]));
    llvm::append_values(inputs, factor->lower, routines.view(factor->order),
                        routines.view(factor->positions),
                        routines.view(groups));
  }
  FailureOr<Arrays> rounded =
      routines.run("codes " + format, inputs, [&](ArrayRef<Tensor> given) {
        WeightGrid::Scales spread = grid.spread({given[1], given[2]});
        auto sorted = [&](const Tensor &each) {
          return grid.spreadOverRows(each).permute({1, 0}).take(0, given[6]);
        };
        Tensor codes =
            problem.factor
                ? roundInTurn(grid, given[3],
                              given[0].permute({1, 0}).take(0, given[4]),
                              {sorted(given[1]), sorted(given[2])})
                      .take(0, given[5])
                      .permute({1, 0})
                : grid.codesOf(given[0], spread);
        return Tensors{codes, grid.valuesOf(codes, spread)};
      });
  if (failed(rounded))
    return failure();
  return MatrixCodes{(*rounded)[0], (*scales)[0], (*scales)[1], (*rounded)[1],
                     *amax};
}

} // namespace rp
