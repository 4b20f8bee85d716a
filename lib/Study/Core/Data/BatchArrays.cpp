// Finds a batch's padding and labels, by the naming conventions of transformers
// and PyTorch.

#include "BatchArrays.h"

#include "../Digest.h"
#include "rp/Sites/Names.h"
#include "rp/Sites/Weights.h"
#include "rp/Support/Diagnostics.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace rp {

namespace {

/// The group of arguments that a mask applies to.
enum class Side { Main, Decoder, Memory, Any, None };

} // namespace

struct BatchArrays::MaskRule {
  StringRef name;
  Side side;
  /// Whether the mask is true at the padding. If not, it is 0 there.
  bool isSetAtPadding;
  /// PyTorch's layers take [length, batch] by default, while this mask is
  /// [batch, length].
  bool mayBeTransposed = false;
};

namespace {

constexpr int64_t ignoredLabel = -100;

/// The Python package uses this prefix for the items of a tuple that it does
/// not pass to the model.
constexpr StringLiteral leftOutPrefix = "batch.";

/// These arrays have an entry for each token, but are neither masks nor labels.
constexpr StringLiteral plainNames[] = {
    "cache_position", "decoder_position_ids", "mm_token_type_ids",
    "position_ids", "token_type_ids"};

StringRef lastWordOf(StringRef path) {
  return path.substr(path.rfind('.') + 1);
}

Side sideOf(StringRef path) {
  StringRef name = lastWordOf(path);
  if (name.contains("mask") || name == "labels" || name == "query" ||
      path.contains("past_key_values") || path.starts_with("cache."))
    return Side::None;
  if (name.starts_with("decoder_") || name == "tgt")
    return Side::Decoder;
  return name == "memory" || name == "encoder_hidden_states" ? Side::Memory
                                                             : Side::Main;
}

/// Whether there are labels that count, and each equals its token.
bool hasSameValues(const ArrayView &labels, const ArrayView &tokens) {
  auto counted =
      llvm::make_filter_range(llvm::seq(labels.size()), [&](int64_t i) {
        return labels.valueAt(i) != ignoredLabel;
      });
  return !counted.empty() && llvm::all_of(counted, [&](int64_t i) {
    return labels.valueAt(i) == tokens.valueAt(i);
  });
}

FailureOr<Array> flagsOf(MLIRContext *context, ArrayRef<int64_t> shape,
                         function_ref<bool(int64_t)> isSet) {
  Array flags;
  if (failed(report(context,
                    Array::allocate(RankedTensorType::get(
                                        shape, IntegerType::get(context, 1)))
                        .moveInto(flags))))
    return failure();
  for (int64_t i = 0; i < flags.size(); ++i)
    flags.data[i] = static_cast<char>(isSet(i));
  return flags;
}

} // namespace

std::string layoutOf(const Padding &padding) {
  std::string text;
  for (const PaddedArgument &each : padding)
    text += llvm::formatv("{0}:{1:$[,]} ", each.number,
                          llvm::iterator_range(each.dims));
  return text;
}

SmallVector<ArrayView> withPadding(ArrayRef<ArrayView> inputs,
                                   const Padding &padding) {
  SmallVector<ArrayView> all(inputs);
  for (const PaddedArgument &each : padding)
    all.push_back(each.isPadding);
  return all;
}

BatchArrays::BatchArrays(func::FuncOp function, ArrayRef<ArrayView> inputs,
                         std::vector<NamedArray> extra, const BatchNames &names)
    : function(function), names(names) {
  if (auto given =
          function->getParentOp()->getAttrOfType<StringAttr>(labelsAttrName))
    convention = given.getValue();
  for (auto [argument, array] : llvm::zip(function.getArguments(), inputs)) {
    if (isWeightArgument(argument))
      continue;
    std::string path = pathOf(argument);
    numbers.push_back(argument.getArgNumber());
    arrays.push_back(
        {path.empty() ? std::to_string(numbers.back()) : path, array});
  }
  for (NamedArray &each : extra)
    if (llvm::none_of(arrays, [&](const NamedArray &known) {
          return known.name == each.name ||
                 StringRef(known.name).ends_with("." + each.name);
        }))
      arrays.push_back(std::move(each));
}

InFlightDiagnostic BatchArrays::fail() const {
  return emitError(UnknownLoc::get(function->getContext()));
}

const NamedArray *BatchArrays::find(StringRef name) const {
  auto found = std::ranges::find(arrays, name, &NamedArray::name);
  for (auto each = arrays.begin();
       found == arrays.end() && each != arrays.end(); ++each)
    if (lastWordOf(each->name) == name)
      found = each;
  return found == arrays.end() ? nullptr : &*found;
}

FailureOr<const NamedArray *> BatchArrays::findGiven(StringRef name,
                                                     StringRef option) const {
  if (const NamedArray *found = find(name))
    return found;
  return LogicalResult(
      fail() << option << " is '" << name << "', but the batch's arrays are "
             << llvm::join(
                    llvm::map_range(arrays, std::mem_fn(&NamedArray::name)),
                    ", "));
}

LogicalResult BatchArrays::addMask(const NamedArray &mask, const MaskRule &rule,
                                   Padding &padding) const {
  ArrayRef<int64_t> own = mask.array.type.getShape();
  int64_t rank = std::ssize(own);
  if (rank == 0 || (rule.side != Side::Any && rank > 2))
    return success();
  auto isPadding = [&](int64_t i) {
    double value = mask.array.valueAt(i);
    // PyTorch adds a mask of floats to the scores.
    if (rule.mayBeTransposed && isFloat(mask.array.partType()))
      return value <= -1e4;
    return (value != 0) == rule.isSetAtPadding;
  };
  size_t before = padding.size();
  for (auto [number, each] : llvm::zip(numbers, arrays)) {
    Side side = sideOf(each.name);
    if (&each == &mask || side == Side::None ||
        (rule.side != Side::Any && side != rule.side))
      continue;
    ArrayRef<int64_t> shape = each.array.type.getShape();
    if (std::ssize(shape) < rank)
      continue;
    Dims dims = sequence(rank);
    // The mask also covers the tokens that are in the cache.
    int64_t cached = 0;
    if (rule.name == "attention_mask" && rank == 2 && own[1] > shape[1] &&
        llvm::is_contained({"input_ids", "inputs_embeds"},
                           lastWordOf(each.name)))
      cached = own[1] - shape[1];
    Dims wanted(own);
    wanted.back() -= cached;
    if (rank == 2 && rule.mayBeTransposed && pick(shape, {1, 0}) == wanted) {
      if (own[0] == own[1] && own[0] > 1 &&
          llvm::any_of(llvm::seq(mask.array.size()), isPadding))
        return fail() << "'" << mask.name << "' is square, so '" << each.name
                      << "' may be [batch, length] or [length, batch]; use "
                         "another batch size, or set padding_name to an array "
                         "with the same layout as '"
                      << each.name << "'";
      dims = {1, 0};
    } else if (rank == 2 && lastWordOf(each.name) == "input_features" &&
               pick(shape, dims) != wanted) {
      dims.back() = std::ssize(shape) - 1;
    }
    if (pick(shape, dims) != wanted)
      continue;
    FailureOr<Array> flags =
        flagsOf(function->getContext(), wanted, [&](int64_t i) {
          return isPadding(i + (i / wanted.back() + 1) * cached);
        });
    if (failed(flags))
      return failure();
    padding.push_back({number, dims, *flags});
  }
  if (rule.side == Side::Any && padding.size() == before)
    return fail() << "the mask '" << mask.name << "' has the shape [" << own
                  << "], but the shape of no other argument starts with that";
  return success();
}

/// An encoder-decoder's labels end in -100 where its decoder's input is padded.
LogicalResult BatchArrays::addLabelPadding(Padding &padding) const {
  const NamedArray *labels = find("labels");
  if (convention != "seq2seq" || !labels || find("decoder_attention_mask") ||
      labels->array.type.getRank() != 2)
    return success();
  ArrayRef<int64_t> shape = labels->array.type.getShape();
  for (auto [number, each] : llvm::zip(numbers, arrays)) {
    if ((&each != labels && sideOf(each.name) != Side::Decoder) ||
        each.array.type.getShape().take_front(2) != shape)
      continue;
    // The model makes its decoder's input by shifting the labels right.
    int64_t shift = &each == labels;
    FailureOr<Array> flags =
        flagsOf(function->getContext(), shape, [&](int64_t i) {
          return llvm::all_of(
              llvm::seq(i + shift, (i / shape[1] + 1) * shape[1]),
              [&](int64_t later) {
                return labels->array.valueAt(later) == ignoredLabel;
              });
        });
    if (failed(flags))
      return failure();
    padding.push_back({number, sequence(2), *flags});
  }
  return success();
}

FailureOr<Padding> BatchArrays::findPadding() const {
  static constexpr MaskRule conventions[] = {
      {"attention_mask", Side::Main, false},
      {"decoder_attention_mask", Side::Decoder, false},
      {"encoder_attention_mask", Side::Memory, false},
      {"key_padding_mask", Side::Main, true, true},
      {"src_key_padding_mask", Side::Main, true, true},
      {"tgt_key_padding_mask", Side::Decoder, true, true},
      {"memory_key_padding_mask", Side::Memory, true, true}};
  Padding padding;
  if (!names.mask.empty() && !names.padding.empty())
    return LogicalResult(fail() << "give mask_name or padding_name, not both");
  if (names.mask == "none")
    return padding;
  if (bool isSet = names.mask.empty(); !isSet || !names.padding.empty()) {
    FailureOr<const NamedArray *> mask =
        findGiven(isSet ? names.padding : names.mask,
                  isSet ? "padding_name" : "mask_name");
    if (failed(mask) ||
        failed(addMask(**mask, {"", Side::Any, isSet}, padding)))
      return failure();
    return padding;
  }
  for (const MaskRule &rule : conventions)
    if (const NamedArray *mask = find(rule.name);
        mask && failed(addMask(*mask, rule, padding)))
      return failure();
  if (failed(addLabelPadding(padding)))
    return failure();
  return padding;
}

FailureOr<const NamedArray *>
BatchArrays::findLabels(ArrayRef<int64_t> rows) const {
  if (!names.labels.empty())
    return findGiven(names.labels, "label_name");
  for (StringRef name :
       {"shift_labels", "labels", "label", "targets", "target"})
    if (const NamedArray *found = find(name))
      return found;
  auto leftOut = llvm::filter_to_vector(
      llvm::make_pointer_range(ArrayRef(arrays).drop_front(numbers.size())),
      [&](const NamedArray *each) {
        return StringRef(each->name).starts_with(leftOutPrefix) &&
               each != find(names.mask) && each != find(names.padding) &&
               each->array.type.getShape() == rows &&
               isInteger(each->array.partType());
      });
  return leftOut.size() == 1 ? leftOut.front() : nullptr;
}

SmallVector<const NamedArray *>
BatchArrays::unknownArrays(ArrayRef<int64_t> rows) const {
  const NamedArray *labels = findLabels(rows).value_or(nullptr);
  SmallVector<const NamedArray *> unknown;
  for (const NamedArray &each : arrays) {
    StringRef name = lastWordOf(each.name);
    if (each.array.type.getShape() == rows && &each != labels &&
        (!isFloat(each.array.partType()) || name.contains("mask")) &&
        &each != find(names.mask) && &each != find(names.padding) &&
        name != "labels" && !name.ends_with("attention_mask") &&
        !name.ends_with("key_padding_mask") &&
        !llvm::is_contained(plainNames, name))
      unknown.push_back(&each);
  }
  return unknown;
}

LogicalResult BatchArrays::checkKnown(ArrayRef<int64_t> rows) const {
  if (!names.mask.empty() || !names.padding.empty())
    return success();
  const NamedArray *mask = find("attention_mask");
  SmallVector<const NamedArray *> unknown = unknownArrays(rows);
  if (mask && mask->array.type.getRank() > 2)
    unknown = {mask};
  else if (mask || find("src_key_padding_mask") || rows.size() < 2)
    return success();
  // If there is only one array of integers, it holds the tokens, whatever its
  // name.
  llvm::erase_if(unknown, [&](const NamedArray *each) {
    return lastWordOf(each->name).ends_with("input_ids");
  });
  if (unknown.empty() ||
      (unknown.size() == 1 && isInteger(unknown[0]->array.partType()) &&
       !StringRef(unknown[0]->name).contains("mask") && !find("input_ids")))
    return success();
  return fail() << "the batch has '" << unknown.back()->name
                << "', which may mark padding. Set mask_name to the array that "
                   "is 0 at the padding, or padding_name to the array that is "
                   "true there. If there is no padding, set mask_name=\"none\"";
}

FailureOr<Targets> BatchArrays::findTargets(ArrayRef<int64_t> rows,
                                            int64_t columns) const {
  FailureOr<const NamedArray *> found = findLabels(rows);
  if (failed(found))
    return failure();
  const NamedArray *labels = *found;
  SmallVector<const NamedArray *> unknown = unknownArrays(rows);
  const NamedArray *tokens =
      find(convention == "seq2seq" ? "decoder_input_ids" : "input_ids");
  if (!tokens && unknown.size() == 1 && convention != "seq2seq")
    tokens = unknown.front();
  auto refuse = [&] { return std::move(fail() << "the metric 'perplexity' "); };

  bool isShifted = names.labelShift.value_or(!labels);
  if (!labels) {
    if (!tokens || rows.size() < 2 || !isShifted ||
        (convention == "aligned" && !names.labelShift))
      return LogicalResult(
          refuse()
          << "needs integer labels of shape [" << rows
          << "] in each batch, or the tokens of a model that predicts "
             "the next token; set label_name to the name of that array");
    labels = tokens;
  } else if (!names.labelShift && rows.size() > 1) {
    StringRef name = lastWordOf(labels->name);
    isShifted = name == "labels" && convention == "causal";
    if ((name == "labels" && convention.empty()) ||
        (name != "labels" && tokens && labels != tokens &&
         tokens->array.type.getShape() == labels->array.type.getShape() &&
         hasSameValues(labels->array, tokens->array)) ||
        labels == tokens)
      return LogicalResult(
          refuse() << "cannot tell whether '" << labels->name
                   << "' has been shifted. Set label_shift=1 if each position "
                      "predicts the next label, as in a causal model of "
                      "transformers, or label_shift=0 if each position "
                      "predicts its own label");
  }
  if (labels->array.type.getShape() != rows ||
      !isInteger(labels->array.partType()))
    return LogicalResult(refuse() << "needs integer labels of shape [" << rows
                                  << "], but '" << labels->name << "' is "
                                  << labels->array.type);

  std::vector<int64_t> targets(labels->array.size(), -1);
  for (auto [row, target] : llvm::enumerate(targets)) {
    auto at = static_cast<int64_t>(row) + isShifted;
    if (isShifted && at % rows.back() == 0)
      continue;
    int64_t label = std::llround(labels->array.valueAt(at));
    if (label >= columns || (label < 0 && label != ignoredLabel))
      return LogicalResult(
          refuse() << "found the label " << label << ", but a row has "
                   << columns
                   << " scores; to skip a position, use the label -100");
    target = std::max<int64_t>(label, -1);
  }
  return Targets{std::move(targets), isShifted};
}

bool BatchArrays::predictsNextTokens(ArrayRef<int64_t> rows) const {
  const NamedArray *tokens = find("input_ids");
  return convention == "causal" && rows.size() > 1 && tokens &&
         tokens->array.type.getShape() == rows;
}

std::string BatchArrays::digest() const {
  std::string parts;
  for (const auto &[name, array] : ArrayRef(arrays).drop_front(numbers.size()))
    parts += name + digestOf(array);
  return parts;
}

} // namespace rp
