// Holds a language model's cache as the codes that attention reads.

#include "rp/Dialect/RP/Quantization.h"
#include "rp/Dialect/RP/Sizes.h"
#include "rp/Transforms/Rewrites.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace rp {
namespace {

/// A rounding that treats each token alone, and the tensors, or parts, that
/// hold its result. Each part has the cache's dimensions, except for the last.
class CacheEncoding {
public:
  /// Returns nullopt unless the op is such a rounding, to fewer bits.
  static std::optional<CacheEncoding> of(Operation *op) {
    CacheEncoding self;
    self.op = op;
    self.quantize = dyn_cast<QuantizeOp>(op);
    auto round = dyn_cast<RoundingOpInterface>(op);
    std::optional<Format> format = self.quantize
                                       ? self.quantize.getStaticFormat()
                                   : round ? round.getStaticFormat()
                                           : std::nullopt;
    if (!format || format->isStochastic() || op->getNumOperands() != 1)
      return std::nullopt;
    Type element = elementOf(op->getOperand(0));
    self.codeType = codeTypeOf(*format, element);
    if (bitsOf(self.codeType) >= bitsOf(element))
      return std::nullopt;
    // Integers would lose a NaN.
    if (!self.quantize)
      return isFloat(self.codeType) && format->layout.specials != Specials::None
                 ? std::optional(self)
                 : std::nullopt;
    self.packing = packingOf(self.quantize);
    self.hasFixedScale = format->scale.isFixed() && !keepsNanInScale(*format) &&
                         countOf(op->getResult(1)) == 1;
    bool isByToken = product(self.quantize.getGroups().drop_back()) == 1;
    return format->scaling != Scaling::NVFP4 &&
                   (isByToken || self.hasFixedScale)
               ? std::optional(self)
               : std::nullopt;
  }

  SmallVector<Value> encode(TensorBuilder &b, Value x) const {
    if (!quantize) {
      Operation *copy = b.clone(*op);
      copy->setOperand(0, x);
      copy->getResult(0).setType(x.getType());
      return {b.convert(copy->getResult(0), codeType)};
    }
    SmallVector<Value> parts(buildQuantize(b, x)->getResults());
    if (hasFixedScale)
      parts.truncate(1);
    if (packing) {
      Dims shape(shapeOf(x));
      shape.back() = llvm::divideCeilSigned(shape.back() * packing->bits(), 8);
      parts[0] = b.make<PackOp>(
          RankedTensorType::get(shape, b.getIntegerType(8, false)), parts[0],
          FormatAttr::get(b.getContext(), *packing));
    }
    return parts;
  }

  /// The op's results for a cache of this type.
  SmallVector<Value> resultsFrom(TensorBuilder &b, ValueRange parts,
                                 ShapedType cache) const {
    if (!quantize)
      return {b.convert(parts[0], cache.getElementType())};
    SmallVector<Value> results(parts);
    if (packing)
      results[0] = b.make<UnpackOp>(cache.clone(codeType), parts[0],
                                    FormatAttr::get(b.getContext(), *packing));
    if (hasFixedScale) {
      Value zero = b.splat(cache.clone(Dims(cache.getRank(), 1)),
                           b.getZeroAttr(cache.getElementType()));
      llvm::append_range(results, buildQuantize(b, zero).getPerGroup());
    }
    return results;
  }

  Value decode(TensorBuilder &b, ValueRange parts, ShapedType cache) const {
    SmallVector<Value> results = resultsFrom(b, parts, cache);
    if (!quantize)
      return results[0];
    return Quantized{results[0], results[1],
                     results.size() > 2 ? results[2] : nullptr,
                     groupsOf(cache.getShape())}
        .dequantize(b, cache.getElementType());
  }

private:
  Dims groupsOf(ArrayRef<int64_t> shape) const {
    if (hasFixedScale)
      return Dims(shape);
    Dims groups(shape.size(), 1);
    groups.back() = QuantizeOp(quantize).getGroups().back();
    return groups;
  }

  QuantizeOp buildQuantize(TensorBuilder &b, Value x) const {
    return QuantizeOp::create(b, x, *QuantizeOp(quantize).getStaticFormat(),
                              groupsOf(shapeOf(x)));
  }

  Operation *op = nullptr;
  QuantizeOp quantize;
  Type codeType;
  std::optional<Format> packing;
  bool hasFixedScale = false;
};

/// The text of a program that encodes or decodes such a cache, of any length
/// and batch size.
std::string converterText(const CacheEncoding &encoding, Value cache,
                          const Sizes &sizes, bool decodes) {
  TensorBuilder b(UnknownLoc::get(cache.getContext()), cache.getContext());
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  Sizes own(*module);
  Dims shape(shapeOf(cache));
  for (int64_t size : shape)
    own.avoid(size / sizes.symbolsIn(size));
  for (int64_t &size : shape)
    size = sizes.isSymbolic(size) ? own.add("", nullptr) : size;
  ShapedType type = typeOf(cache).clone(shape);

  b.setInsertionPointToEnd(module->getBody());
  auto function = func::FuncOp::create(b, "main", b.getFunctionType(type, {}));
  Block *body = function.addEntryBlock();
  b.setInsertionPointToEnd(body);
  SmallVector<Value> results = encoding.encode(b, body->getArgument(0));
  if (decodes) {
    for (Value &part : results)
      part = body->addArgument(part.getType(), b.getLoc());
    while (!body->empty())
      body->back().erase();
    body->eraseArgument(0);
    results = {encoding.decode(b, results, type)};
  }
  func::ReturnOp::create(b, results);
  function.setFunctionType(b.getFunctionType(body->getArgumentTypes(),
                                             ValueRange(results).getTypes()));
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

} // namespace

SmallVector<EncodedCache> holdCachesAsCodes(ModuleOp module, StringRef entry) {
  auto function = module.lookupSymbol<func::FuncOp>(entry);
  Operation *end = function.front().getTerminator();
  Sizes sizes(module);
  IRRewriter rewriter(module.getContext());
  (void)runRegionDCE(rewriter, function.getBody());
  SmallVector<EncodedCache> held;
  for (unsigned number : llvm::seq(end->getNumOperands())) {
    ConcatenateOp join = findAppend(function, number);
    if (!join || !join.getResult().hasNUses(2) ||
        static_cast<int64_t>(join.getDimension()) == rankOf(join) - 1 ||
        sizes.isSymbolic(shapeOf(join).back()))
      continue;
    Operation *rounding = *llvm::find_if(
        join->getUsers(), [&](Operation *user) { return user != end; });
    // Attention with grouped queries reshapes the cache first.
    auto view = dyn_cast<ReshapeOp>(rounding);
    if (view && view->hasOneUse() &&
        shapeOf(view).back() == shapeOf(join).back())
      rounding = *view->user_begin();
    std::optional<CacheEncoding> encoding = CacheEncoding::of(rounding);
    if (!encoding)
      continue;
    auto old = cast<BlockArgument>(join->getOperand(0));
    ShapedType oldType = typeOf(old);
    EncodedCache &cache = held.emplace_back(
        EncodedCache{{},
                     converterText(*encoding, old, sizes, false),
                     converterText(*encoding, old, sizes, true)});
    TensorBuilder b(join);
    SmallVector<Value> parts = encoding->encode(b, join->getOperand(1));
    for (auto [place, part] : llvm::enumerate(parts)) {
      auto like = [&, part = part](ShapedType type) {
        Dims shape(type.getShape());
        shape.back() = shapeOf(part).back();
        return type.clone(shape, elementOf(part));
      };
      // The first part takes the cache's place, and the others go last.
      unsigned argument =
                   place ? function.getNumArguments() : old.getArgNumber(),
               result = place ? function.getNumResults() : number;
      if (place) {
        (void)function.insertArgument(argument, like(oldType), {},
                                      old.getLoc());
        (void)function.insertResult(result, like(typeOf(join)),
                                    function.getResultAttrDict(number));
        end->insertOperands(result, part);
      }
      function.getArgument(argument).setType(like(oldType));
      Operation *longer = b.clone(*join);
      longer->setOperands({function.getArgument(argument), part});
      longer->setAttr(shapeAttrName,
                      b.getDenseI64ArrayAttr(like(typeOf(join)).getShape()));
      longer->getResult(0).setType(like(typeOf(join)));
      end->setOperand(result, part = longer->getResult(0));
      cache.parts.emplace_back(argument, result);
    }
    for (auto [result, value] :
         llvm::zip_equal(rounding->getResults(),
                         encoding->resultsFrom(b, parts, typeOf(join))))
      result.replaceAllUsesWith(b.reshape(value, shapeOf(result)));
    rounding->erase();
    if (view)
      view.erase();
    join.erase();
  }
  function.setFunctionType(FunctionType::get(
      module.getContext(), function.front().getArgumentTypes(),
      end->getOperandTypes()));
  return held;
}

} // namespace rp
