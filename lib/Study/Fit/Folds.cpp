// Finds where a factor for each channel can move from one weight to others.
//
// Each element of a weight is labelled with its channel, and the labels follow
// the values through the ops that commute with a positive factor. Where they
// reach any other use, their channels are frozen. So the queries and keys of a
// joint projection keep their scale, while its values may still change.

#include "Folds.h"

#include "LinearLayers.h"
#include "rp/Dialect/RP/Building.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Sites.h"
#include "rp/Sites/Weights.h"

#include <numeric>
#include <set>

using namespace mlir;

namespace rp {
namespace {

constexpr int32_t noChannel = -1;

/// Calls `visit` with each position in a tensor of this shape.
void forEachPosition(ArrayRef<int64_t> shape,
                     function_ref<void(ArrayRef<int64_t>)> visit) {
  Dims position(shape.size());
  for (int64_t left = product(shape); left > 0; --left) {
    visit(position);
    for (auto [place, size] : llvm::reverse(llvm::zip(position, shape))) {
      if (++place < size)
        break;
      place = 0;
    }
  }
}

/// The channel of each element of a value. A dimension along which that never
/// changes has the size 1 here.
struct Labels {
  static Labels none(int64_t rank) { return {Dims(rank, 1), {noChannel}}; }
  /// `bound` has a 1 wherever the labels are known not to change.
  static Labels make(ArrayRef<int64_t> bound,
                     function_ref<int32_t(ArrayRef<int64_t>)> labelAt) {
    Labels all{Dims(bound), {}};
    forEachPosition(bound, [&](ArrayRef<int64_t> position) {
      all.channels.push_back(labelAt(position));
    });
    Dims least(bound);
    int64_t stride = std::ssize(all.channels);
    for (int64_t &size : least) {
      int64_t span = std::exchange(stride, stride / size);
      bool isConstant = true;
      for (int64_t i = 0; isConstant && i < std::ssize(all.channels); ++i)
        isConstant =
            i % span < stride || all.channels[i] == all.channels[i - stride];
      size = isConstant ? 1 : size;
    }
    return ArrayRef(least) == bound
               ? all
               : make(least, [&](ArrayRef<int64_t> at) { return all.at(at); });
  }

  int32_t at(ArrayRef<int64_t> position) const {
    int64_t index = 0;
    for (auto [size, place] : llvm::zip_equal(shape, position))
      index = size == 1 ? index : index * size + place;
    return channels[index];
  }

  Dims shape;
  std::vector<int32_t> channels;
};

bool isZeros(Value x) {
  auto element = dyn_cast_if_present<FloatAttr>(getSplatElement(x));
  return element && element.getValue().isZero();
}

class Tracker {
public:
  Tracker(const llvm::StringSet<> &changeable, bool keepsCache)
      : changeable(changeable), keepsCache(keepsCache) {}

  std::optional<Fold> follow(BlockArgument weight, int64_t dim) {
    SmallVector<std::pair<BlockArgument, int64_t>> sources{{weight, dim}};
    int64_t count = shapeOf(weight)[dim];
    do {
      if (bias)
        sources.emplace_back(std::exchange(bias, nullptr), 0);
      fold = {count, {}, {}}, frozen = BitVector(count);
      labels.clear(), pending.clear();
      for (auto [source, along] : sources) {
        fold.sources.push_back({pathOf(source), along});
        Dims bound(rankOf(source), 1);
        bound[along] = count;
        assign(source, Labels::make(bound, [&](ArrayRef<int64_t> at) {
                 return static_cast<int32_t>(at[along]);
               }));
      }
      while (!pending.empty() && !bias && !frozen.all())
        visit(pending.extract(pending.begin()).value());
    } while (bias);
    for (Fold::Sink &sink : fold.sinks)
      for (int32_t &channel : sink.channels)
        channel = isLive(channel) ? channel : noChannel;
    llvm::erase_if(fold.sinks, [](const Fold::Sink &sink) {
      return *llvm::max_element(sink.channels) == noChannel;
    });
    return fold.sinks.empty() ? std::nullopt : std::optional(fold);
  }

private:
  bool isLive(int32_t channel) const {
    return channel != noChannel && !frozen[channel];
  }
  void freeze(int32_t channel) {
    if (channel != noChannel)
      frozen.set(channel);
  }
  void freeze(Value x) {
    for (int32_t channel : labelsOf(x).channels)
      freeze(channel);
  }
  Labels labelsOf(Value x) const {
    auto known = labels.find(x);
    return known == labels.end() ? Labels::none(rankOf(x)) : known->second;
  }

  void assign(Value x, Labels found) {
    if (llvm::none_of(found.channels,
                      [&](int32_t each) { return isLive(each); }))
      return;
    labels[x] = std::move(found);
    for (Operation *user : x.getUsers())
      if (user->getBlock() == x.getParentBlock())
        pending.insert(user);
      else
        freeze(x);
  }

  void visit(Operation *op) {
    if (auto exit = dyn_cast<func::ReturnOp>(op)) {
      // A cache is read only by the same model.
      for (OpOperand &use : op->getOpOperands())
        if (!exit.getParentOp().getResultAttr(use.getOperandNumber(),
                                              mark::cache))
          freeze(use.get());
      return;
    }
    std::optional<Labels> found =
        op->getNumResults() == 1 && countOf(op->getResult(0)) > 0
            ? labelsAfter(op)
            : std::nullopt;
    if (found)
      return assign(op->getResult(0), std::move(*found));
    for (Value operand : op->getOperands())
      freeze(operand);
  }

  /// Returns nothing if no factor can pass.
  std::optional<Labels> labelsAfter(Operation *op) {
    using Found = std::optional<Labels>;
    auto onlyIf = [&](bool holds, Value x) {
      return holds ? Found(labelsOf(x)) : std::nullopt;
    };
    Value first = op->getOperand(0);
    return TypeSwitch<Operation *, Found>(op)
        .Case<BroadcastInDimOp, ConcatenateOp, DotGeneralOp, ReshapeOp, SliceOp,
              TransposeOp, AddOp, MultiplyOp>(
            [&](auto typed) { return after(typed); })
        .Case<ConvertOp, CopyOp, NegateOp>([&](Operation *) {
          return onlyIf(isFloat(elementOf(op->getResult(0))), first);
        })
        .Case(
            [&](MaximumOp max) { return onlyIf(isZeros(max.getRhs()), first); })
        .Case([&](DivideOp divide) {
          return onlyIf(!labels.contains(divide.getRhs()), first);
        })
        .Case([&](SelectOp) {
          return onlyIf(isZeros(op->getOperand(2)), op->getOperand(1));
        })
        .Default(std::nullopt);
  }

  /// Labels a result whose dimension `dims[i]` is dimension i of `x`.
  static Labels spread(const Labels &x, ArrayRef<int64_t> dims, int64_t rank) {
    Dims bound(rank, 1);
    for (auto [dim, size] : llvm::zip_equal(dims, x.shape))
      if (size != 1)
        bound[dim] = size;
    Dims source(dims.size());
    return Labels::make(bound, [&](ArrayRef<int64_t> at) {
      for (auto [place, dim, size] : llvm::zip(source, dims, x.shape))
        place = size == 1 ? 0 : at[dim];
      return x.at(source);
    });
  }

  Labels after(BroadcastInDimOp op) {
    return spread(labelsOf(op.getOperand()), op.getBroadcastDimensions(),
                  rankOf(op));
  }

  Labels after(TransposeOp op) {
    Dims dims(rankOf(op));
    for (auto [dim, source] : llvm::enumerate(op.getPermutation()))
      dims[source] = static_cast<int64_t>(dim);
    return spread(labelsOf(op.getOperand()), dims, rankOf(op));
  }

  Labels after(ReshapeOp op) {
    Labels x = labelsOf(op.getOperand());
    Dims whole(shapeOf(op.getOperand())), bound(rankOf(op), 1);
    for (auto [size, own] : llvm::zip(whole, x.shape)) {
      if (own != 1)
        break;
      size = 1;
    }
    // The labels repeat with this period.
    std::vector<int32_t> period;
    forEachPosition(whole,
                    [&](ArrayRef<int64_t> at) { period.push_back(x.at(at)); });
    for (int64_t dim = rankOf(op); product(bound) % std::ssize(period) != 0;)
      --dim, bound[dim] = shapeOf(op)[dim];
    return Labels::make(bound, [&](ArrayRef<int64_t> at) {
      int64_t index = 0;
      for (auto [size, place] : llvm::zip(bound, at))
        index = index * size + place;
      return period[index % period.size()];
    });
  }

  Labels after(SliceOp op) {
    Labels x = labelsOf(op.getOperand());
    Dims bound(shapeOf(op)), source(bound);
    for (auto [size, own] : llvm::zip(bound, x.shape))
      size = own == 1 ? 1 : size;
    return Labels::make(bound, [&](ArrayRef<int64_t> at) {
      for (auto [place, start, step, own] :
           llvm::zip(source, op.getStartIndices(), op.getStrides(), at))
        place = start + step * own;
      return x.at(source);
    });
  }

  Labels after(ConcatenateOp op) {
    auto parts = llvm::map_to_vector(op.getInputs(),
                                     [&](Value x) { return labelsOf(x); });
    size_t joined = op.getDimension();
    Dims bound(rankOf(op), 1);
    for (const Labels &part : parts)
      for (auto [size, own] : llvm::zip(bound, part.shape))
        size = std::max(size, own);
    bound[joined] = shapeOf(op)[joined];
    return Labels::make(bound, [&](ArrayRef<int64_t> at) {
      Dims source(at);
      size_t part = 0;
      while (source[joined] >= shapeOf(op.getInputs()[part])[joined])
        source[joined] -= shapeOf(op.getInputs()[part++])[joined];
      return parts[part].at(source);
    });
  }

  Labels combine(Operation *op, function_ref<int32_t(int32_t, int32_t)> both) {
    Labels x = labelsOf(op->getOperand(0)), y = labelsOf(op->getOperand(1));
    Dims bound(x.shape);
    for (auto [size, other] : llvm::zip(bound, y.shape))
      size = std::max(size, other);
    return Labels::make(
        bound, [&](ArrayRef<int64_t> at) { return both(x.at(at), y.at(at)); });
  }

  Labels after(MultiplyOp op) {
    return combine(op, [&](int32_t x, int32_t y) {
      if (x != noChannel && y != noChannel)
        freeze(x), freeze(y);
      return std::max(x, y);
    });
  }

  Labels after(AddOp op) {
    bool isFirst = labels.contains(op.getLhs());
    Value own = op->getOperand(!isFirst), other = op->getOperand(isFirst),
          origin = originOf(other);
    // Gemma's norms multiply by one more than their weight.
    if (auto offset = dyn_cast_if_present<FloatAttr>(getSplatElement(other));
        offset && fold.sources.size() == 1 && isWholeWeight(own)) {
      fold.sources[0].offset = offset.getValueAsDouble();
      return labelsOf(own);
    }
    if (isWeightArgument(origin) && !labels.contains(origin) &&
        fold.sources.size() == 1 && fold.sources[0].offset == 0 &&
        shapeOf(origin) == ArrayRef(fold.channels) &&
        changeable.contains(pathOf(origin)))
      bias = cast<BlockArgument>(origin);
    return combine(op, [&](int32_t x, int32_t y) {
      if (x != y)
        freeze(x), freeze(y);
      return x;
    });
  }

  /// Whether `x` is a weight of one dimension, which nothing else reads.
  static bool isWholeWeight(Value x) {
    while (x.hasOneUse() && x.getDefiningOp<ConvertOp>())
      x = x.getDefiningOp()->getOperand(0);
    return x.hasOneUse() && isWeightArgument(x) && rankOf(x) == 1;
  }

  /// Whether nothing but this product reads its weight.
  bool ownsWeight(const Product &product) const {
    Value x = product.dot->getOperand(product.weightSide);
    while (x.hasOneUse() && x.getDefiningOp())
      x = x.getDefiningOp()->getOperand(0);
    return x.hasOneUse() && changeable.contains(pathOf(product.weight));
  }

  std::optional<Labels> after(DotGeneralOp op) {
    bool isLeft = labels.contains(op.getLhs());
    if (isLeft && labels.contains(op.getRhs()))
      return std::nullopt;
    Labels x = labelsOf(op->getOperand(!isLeft));
    std::optional<Product> product = Product::of(op);
    if (product && product->weightSide == unsigned{isLeft}) {
      if (x.shape.back() != std::ssize(x.channels) || !ownsWeight(*product))
        return std::nullopt;
      x.channels.resize(shapeOf(product->input().get()).back(), x.channels[0]);
      fold.sinks.push_back(
          {pathOf(product->weight), product->summedDim(), x.channels});
      return Labels::none(rankOf(op));
    }
    DotDimensionsAttr dims = op.getDotDimensionNumbers();
    ArrayRef<int64_t> batch = isLeft ? dims.getLhsBatchingDimensions()
                                     : dims.getRhsBatchingDimensions(),
                      summed = isLeft ? dims.getLhsContractingDimensions()
                                      : dims.getRhsContractingDimensions();
    if ((!product && keepsCache) || rp::product(pick(x.shape, summed)) != 1)
      return std::nullopt;
    // The result has the batch, then the left operand's other dimensions, and
    // then the right one's.
    Dims places(x.shape.size()),
        others = otherDims(std::ssize(x.shape), joined(batch, summed));
    int64_t start =
        isLeft ? std::ssize(batch) : rankOf(op) - std::ssize(others);
    for (auto [place, dim] : llvm::enumerate(batch))
      places[dim] = static_cast<int64_t>(place);
    for (int64_t dim : others)
      places[dim] = start++;
    return spread(x, places, rankOf(op));
  }

  struct InProgramOrder {
    bool operator()(Operation *a, Operation *b) const {
      return a->isBeforeInBlock(b);
    }
  };

  const llvm::StringSet<> &changeable;
  bool keepsCache;
  Fold fold{};
  BitVector frozen;
  DenseMap<Value, Labels> labels;
  std::set<Operation *, InProgramOrder> pending;
  /// A weight that is added to the labelled values, and so must be a source
  /// too.
  BlockArgument bias;
};

} // namespace

std::vector<Fold> findFolds(func::FuncOp function,
                            const llvm::StringSet<> &changeable,
                            bool keepsCache) {
  llvm::MapVector<BlockArgument, int64_t> sources;
  for (BlockArgument argument : function.getArguments())
    if (rankOf(argument) == 1 && isFloat(elementOf(argument)))
      sources[argument] = 0;
  for (Operation &op : function.front())
    if (std::optional<Product> product = Product::of(&op))
      sources[product->weight] = 1 - product->summedDim();

  std::vector<Fold> folds;
  llvm::StringSet<> sinks;
  for (auto [weight, dim] : sources) {
    if (!isWeightArgument(weight) || !changeable.contains(pathOf(weight)))
      continue;
    std::optional<Fold> fold =
        Tracker(changeable, keepsCache).follow(weight, dim);
    if (!fold || llvm::any_of(fold->sinks, [&](const Fold::Sink &sink) {
          return sinks.contains(sink.weight);
        }))
      continue;
    for (const Fold::Sink &sink : fold->sinks)
      sinks.insert(sink.weight);
    folds.push_back(std::move(*fold));
  }
  return folds;
}

} // namespace rp
