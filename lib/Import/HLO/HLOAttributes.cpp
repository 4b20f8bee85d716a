// Turns HLO's attributes into those of `rp` ops.

#include "HLOAttributes.h"
#include "../Common/Replicas.h"

#include "rp/Dialect/RP/Precision.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace rp::hlo {
namespace {

Attribute precisionNamed(Cursor place, StringRef name) {
  std::optional<Precision> tag = symbolizePrecision(name.upper());
  if (!tag)
    place.fail("unknown precision '" + name +
               "'; the values are default, high and highest");
  return PrecisionAttr::get(place.location().getContext(),
                            tag.value_or(Precision::DEFAULT));
}

/// `dot_bf16_bf16_f32_x3` and the like; null for `unset`.
Attribute algorithmNamed(Cursor place, StringRef name,
                         ArrayRef<Type> operands) {
  Builder b(place.location().getContext());
  std::string lower = name.lower();
  StringRef rest = lower;
  rest.consume_front("alg_");
  if (rest == "unset")
    return {};
  bool imprecise = rest.consume_back("_fast_accum");
  if (rest == "dot_any_f8_any_f8_f32" && operands.size() >= 2 &&
      isFloat(operands[0]) && isFloat(operands[1]))
    return DotAlgorithmAttr::get(b.getContext(), operands[0], operands[1],
                                 b.getF32Type(), 1, 1, 1, imprecise);
  struct Preset {
    StringRef name;
    Type operand, sum;
    int products;
  };
  Type f16 = b.getF16Type(), bf16 = b.getBF16Type(), tf32 = b.getTF32Type(),
       f32 = b.getF32Type(), f64 = b.getF64Type();
  for (const Preset &preset : {Preset{"dot_f16_f16_f16", f16, f16, 1},
                               {"dot_f16_f16_f32", f16, f32, 1},
                               {"dot_bf16_bf16_bf16", bf16, bf16, 1},
                               {"dot_bf16_bf16_f32", bf16, f32, 1},
                               {"dot_bf16_bf16_f32_x3", bf16, f32, 3},
                               {"dot_bf16_bf16_f32_x6", bf16, f32, 6},
                               {"dot_bf16_bf16_f32_x9", bf16, f32, 9},
                               {"dot_tf32_tf32_f32", tf32, f32, 1},
                               {"dot_tf32_tf32_f32_x3", tf32, f32, 3},
                               {"dot_f32_f32_f32", f32, f32, 1},
                               {"dot_f64_f64_f64", f64, f64, 1}})
    if (preset.name == rest)
      return DotAlgorithmAttr::get(b.getContext(), preset.operand,
                                   preset.operand, preset.sum, 1, 1,
                                   preset.products, imprecise);
  place.fail("unknown algorithm '" + name + "'");
  return {};
}

/// `1_2x3_4`: a group of numbers for each dimension.
SmallVector<Dims> parseGroups(Cursor in) {
  SmallVector<Dims> groups;
  do {
    Dims &group = groups.emplace_back();
    do
      group.push_back(in.integer());
    while (in.accept("_"));
  } while (in.accept("x"));
  if (!in.atEnd())
    in.fail("expected 'x' or '_'");
  return groups;
}

/// Entry `position` of each group, or 0 where a group is too short.
Dims column(ArrayRef<Dims> groups, size_t position) {
  Dims values;
  for (const Dims &group : groups)
    values.push_back(position < group.size() ? group[position] : 0);
  return values;
}

void requireTotalOrder(Cursor in) {
  if (StringRef order = in.balanced().trim('"'); order != "TOTAL")
    in.over(order).fail("the order '" + order +
                        "' of a top-k is not supported");
}

class Converter {
public:
  Converter(Cursor source, const Instruction &instruction,
            ArrayRef<Type> operands)
      : source(source), instruction(instruction), operands(operands),
        b(source.location().getContext()) {}

  NamedAttrList run() {
    StringRef opcode = instruction.opcode;
    if (opcode == "broadcast")
      setList("broadcast_dimensions", "dimensions");
    else if (opcode == "transpose")
      setList("permutation", "dimensions");
    else if (opcode == "reverse" || opcode == "reduce")
      setList("dimensions", "dimensions");
    else if (opcode == "concatenate" || opcode == "sort")
      convertOneDimension();
    else if (opcode == "dynamic-slice")
      setList("slice_sizes", "dynamic_slice_sizes");
    else if (opcode == "iota")
      setNumber("iota_dimension");
    else if (opcode == "topk")
      convertTopK();
    else if (opcode == "reduce-precision")
      convertWidths();
    else if (opcode == "compare")
      convertComparison();
    else if (opcode == "slice")
      convertSlice();
    else if (opcode == "pad")
      convertPadding();
    else if (opcode == "gather" || opcode == "scatter")
      convertIndexing(opcode == "gather");
    else if (opcode == "select-and-scatter")
      convertWindow(
          {{"size", "window_dimensions"}, {"stride", "window_strides"}});
    else if (opcode == "reduce-window")
      convertWindow({{"size", "window_dimensions"},
                     {"stride", "window_strides"},
                     {"lhs_dilate", "base_dilations"},
                     {"rhs_dilate", "window_dilations"}});
    else if (opcode == "dot")
      convertDot();
    else if (opcode == "convolution")
      convertConvolution();
    else if (opcode.starts_with("all-reduce") || opcode == "all-gather")
      convertCollective();
    else if (opcode == "partition-id" || opcode == "replica-id")
      result.set(opcode == "replica-id" ? importedAttrName : partitionAttrName,
                 b.getUnitAttr());
    if (has(accuracyAttrName))
      result.set(accuracyAttrName,
                 b.getStringAttr(text(accuracyAttrName).balanced()));
    return result;
  }

private:
  bool has(StringRef key) const { return instruction.attributes.contains(key); }
  Cursor text(StringRef key) const {
    return required(source, instruction, key);
  }
  Dims list(StringRef key) const {
    return has(key) ? text(key).integers() : Dims();
  }
  void setList(StringRef name, StringRef key) {
    result.set(name, b.getDenseI64ArrayAttr(list(key)));
  }
  void setNumber(StringRef key) {
    result.set(key, b.getI64IntegerAttr(text(key).integer()));
  }

  void convertCollective() {
    result.set(groupsAttrName,
               encodeGroups(b.getContext(),
                            has(groupsAttrName)
                                ? parseReplicaGroups(text(groupsAttrName))
                                : Groups()));
    if (has("channel_id"))
      result.set("channel_handle",
                 ChannelHandleAttr::get(
                     b.getContext(), text("channel_id").integer(), /*type=*/1));
    for (StringRef flag : {"use_global_device_ids", "constrain_layout"})
      if (has(flag) && text(flag).accept("true"))
        result.set(flag, b.getUnitAttr());
    if (instruction.opcode == "all-gather")
      convertOneDimension("all_gather_dim");
  }

  void convertOneDimension(StringRef name = "dimension") {
    Dims dims = text("dimensions").integers();
    if (dims.size() != 1)
      return text("dimensions").fail("expected one dimension");
    result.set(name, b.getI64IntegerAttr(dims.front()));
    if (has("is_stable"))
      result.set("is_stable", b.getBoolAttr(text("is_stable").accept("true")));
  }

  void convertTopK() {
    setNumber("k");
    if (has("largest") && !text("largest").accept("true"))
      text("largest").fail("topk with largest=false is not supported");
    if (has("order"))
      requireTotalOrder(text("order"));
  }

  void convertWidths() {
    for (StringRef key : {"exponent_bits", "mantissa_bits"})
      result.set(key,
                 b.getI32IntegerAttr(static_cast<int32_t>(std::clamp<int64_t>(
                     text(key).integer(), INT32_MIN, INT32_MAX))));
  }

  void convertComparison() {
    if (std::optional<Direction> direction =
            symbolizeDirection(text("direction").word()))
      result.set("comparison_direction",
                 DirectionAttr::get(b.getContext(), *direction));
    else
      text("direction")
          .fail("unknown direction '" + text("direction").word() + "'");
    std::optional<Ordering> ordering =
        has("type") ? symbolizeOrdering(text("type").word()) : std::nullopt;
    if (has("type") && !ordering)
      text("type").fail("unknown comparison type '" + text("type").word() +
                        "'");
    StringRef order = has("order") ? text("order").word() : "PARTIAL";
    if (order != "TOTAL" && order != "PARTIAL")
      text("order").fail("the comparison order '" + order +
                         "' is not supported");
    // Integers are always totally ordered.
    if (order == "TOTAL" && !operands.empty() &&
        !isa<IntegerType>(operands.front()))
      ordering = Ordering::TOTALORDER;
    if (ordering)
      result.set("compare_type", OrderingAttr::get(b.getContext(), *ordering));
  }

  void convertSlice() {
    Dims starts, limits, strides;
    Cursor in = text("slice");
    in.list("{", "}", [&] {
      in.expect("[");
      starts.push_back(in.integer());
      in.expect(":");
      limits.push_back(in.integer());
      strides.push_back(in.accept(":") ? in.integer() : 1);
      in.expect("]");
    });
    result.set("start_indices", b.getDenseI64ArrayAttr(starts));
    result.set("limit_indices", b.getDenseI64ArrayAttr(limits));
    result.set("strides", b.getDenseI64ArrayAttr(strides));
  }

  void convertPadding() {
    SmallVector<Dims> groups = has("padding") && !text("padding").atEnd()
                                   ? parseGroups(text("padding"))
                                   : SmallVector<Dims>();
    size_t position = 0;
    for (StringRef name :
         {"edge_padding_low", "edge_padding_high", "interior_padding"})
      result.set(name, b.getDenseI64ArrayAttr(column(groups, position++)));
  }

  void convertIndexing(bool isGather) {
    int64_t vectorDim = text("index_vector_dim").integer();
    if (isGather) {
      setList("slice_sizes", "slice_sizes");
      result.set("dimension_numbers",
                 GatherDimensionsAttr::get(b.getContext(), list("offset_dims"),
                                           list("collapsed_slice_dims"),
                                           list("operand_batching_dims"),
                                           list("start_indices_batching_dims"),
                                           list("start_index_map"), vectorDim));
    } else {
      result.set("scatter_dimension_numbers",
                 ScatterDimensionsAttr::get(
                     b.getContext(), list("update_window_dims"),
                     list("inserted_window_dims"), list("input_batching_dims"),
                     list("scatter_indices_batching_dims"),
                     list("scatter_dims_to_operand_dims"), vectorDim));
    }
  }

  /// `names` pairs each field of the window with the op's attribute.
  void convertWindow(ArrayRef<std::pair<StringRef, StringRef>> names) {
    Fields window =
        has("window") ? parseBracedFields(text("window")) : Fields();
    auto groups = [&](StringRef field) {
      return window.contains(field) ? parseGroups(source.over(window[field]))
                                    : SmallVector<Dims>();
    };
    for (auto [field, name] : names)
      if (window.contains(field) || field == "size")
        result.set(name, b.getDenseI64ArrayAttr(column(groups(field), 0)));
    if (window.contains("rhs_reversal") && instruction.opcode == "convolution")
      result.set("window_reversal",
                 b.getDenseBoolArrayAttr(SmallVector<bool>(
                     ArrayRef(column(groups("rhs_reversal"), 0)))));
    Dims amounts;
    for (const Dims &group : groups("pad"))
      amounts.append({group.front(), group.back()});
    // A convolution does not read `size`, since its kernel's shape determines
    // it.
    window.refuseUnread(source, "a window", {"size"});
    if (!amounts.empty())
      result.set("padding",
                 DenseIntElementsAttr::get(
                     RankedTensorType::get({std::ssize(amounts) / 2, 2},
                                           b.getI64Type()),
                     amounts));
  }

  void convertPrecision() {
    if (has("operand_precision")) {
      SmallVector<Attribute> tags;
      Cursor in = text("operand_precision");
      in.list("{", "}", [&] {
        Cursor place = in;
        tags.push_back(precisionNamed(place, in.word()));
      });
      result.set(precisionAttrName, b.getArrayAttr(tags));
    }
    if (has("algorithm"))
      if (Attribute algorithm = algorithmNamed(
              text("algorithm"), text("algorithm").word(), operands))
        result.set(algorithmAttrName, algorithm);
  }

  void convertDot() {
    convertPrecision();
    result.set("dot_dimension_numbers",
               DotDimensionsAttr::get(b.getContext(), list("lhs_batch_dims"),
                                      list("rhs_batch_dims"),
                                      list("lhs_contracting_dims"),
                                      list("rhs_contracting_dims")));
  }

  void convertConvolution() {
    convertPrecision();
    convertWindow({{"stride", "window_strides"},
                   {"lhs_dilate", "lhs_dilation"},
                   {"rhs_dilate", "rhs_dilation"}});
    for (StringRef key : {"feature_group_count", "batch_group_count"})
      if (has(key))
        setNumber(key);
    // b01f_01io->b01f; the verifier reports a label that is missing.
    auto [both, output] = text("dim_labels").balanced().split("->");
    auto [input, kernel] = both.split('_');
    auto positions = [](StringRef labels, StringRef roles) {
      Dims dims;
      for (char role : roles.take_front(labels.size()))
        dims.push_back(static_cast<int64_t>(labels.find(role)));
      return dims;
    };
    result.set("dimension_numbers",
               ConvDimensionsAttr::get(b.getContext(),
                                       positions(input, "bf0123456789"),
                                       positions(kernel, "io0123456789"),
                                       positions(output, "bf0123456789")));
  }

  Cursor source;
  const Instruction &instruction;
  ArrayRef<Type> operands;
  Builder b;
  NamedAttrList result;
};

} // namespace

Cursor required(const Cursor &source, const Instruction &instruction,
                StringRef key) {
  if (instruction.attributes.contains(key))
    return source.over(instruction.attributes[key]);
  Cursor place = source.over(instruction.opcode);
  place.fail("'" + instruction.opcode + "' needs the attribute '" + key + "'");
  return place;
}

NamedAttrList convertAttributes(Cursor source, const Instruction &instruction,
                                ArrayRef<Type> operands) {
  return Converter(source, instruction, operands).run();
}

void refuseUnread(Cursor source, const Instruction &instruction) {
  // These only describe placement, scheduling and origin.
  SmallVector<StringRef> harmless{"backend_config",
                                  "control-predecessors",
                                  "frontend_attributes",
                                  "metadata",
                                  "origin",
                                  "parameter_replication",
                                  "sharding",
                                  "statistics"};
  // These are hints that rp does not need, or facts that it preserves or infers
  // anyway.
  llvm::append_range(
      harmless,
      llvm::StringSwitch<SmallVector<StringRef>>(instruction.opcode)
          .Case("call", {"is_composite"})
          .Case("custom-call",
                {"api_version", "called_computations",
                 "custom_call_has_side_effect", "operand_layout_constraints",
                 "output_to_operand_aliasing", "schedule", "to_apply"})
          .Case("fusion", {"kind", "output_to_operand_aliasing"})
          .Cases({"gather", "scatter"},
                 {"indices_are_sorted", "unique_indices"})
          .Case("map", {"dimensions"})
          .Case("reshape", {"inferred_dimension"})
          .Case("topk", {"is_stable", "to_apply"})
          .Default({}));
  instruction.attributes.refuseUnread(source, "'" + instruction.opcode + "'",
                                      harmless);
}

void checkTopKConfig(Cursor source, const Instruction &instruction) {
  if (StringRef config = instruction.attributes["backend_config"];
      config.starts_with("{") && !config.starts_with("{\"")) {
    Fields fields = parseBracedFields(source.over(config));
    if (fields.contains("order"))
      requireTotalOrder(source.over(fields["order"]));
    fields.refuseUnread(source, "TopK", {"is_stable"});
  }
}

GemmConfig parseGemmConfig(Cursor source, const Instruction &instruction,
                           ArrayRef<Type> operands) {
  Cursor place = required(source, instruction, "backend_config"), in = place;
  Builder b(place.location().getContext());
  std::string text = in.startsWith("\"") ? in.string() : in.balanced().str();
  if (findTooDeep(text)) {
    place.fail("the backend_config is nested more than " + Twine(maxNesting) +
               " deep");
    return {};
  }
  llvm::Expected<llvm::json::Value> json = llvm::json::parse(text);
  if (!json) {
    place.fail("the backend_config is not JSON: " +
               llvm::toString(json.takeError()));
    return {};
  }
  const llvm::json::Object *config = json->getAsObject();
  if (config && config->getObject("gemm_backend_config"))
    config = config->getObject("gemm_backend_config");
  const llvm::json::Object *numbers =
      config ? config->getObject("dot_dimension_numbers") : nullptr;
  if (!numbers) {
    place.fail("the backend_config has no dot_dimension_numbers");
    return {};
  }
  // Protocol buffers may print unset fields, so false and 0 are allowed. The
  // listed fields that are not read below only choose a kernel and its layout.
  for (const auto &[key, value] : *config)
    if (!llvm::is_contained<StringRef>(
            {"alpha_real", "alpha_imag", "beta", "dot_dimension_numbers",
             "epilogue", "precision_config", "autotune_workspace_size",
             "batch_size", "grad_x", "grad_y", "lhs_stride", "rhs_stride",
             "selected_algorithm"},
            StringRef(key)) &&
        value != false && value != 0)
      place.fail("the backend_config's field '" + key.str() +
                 "' is not supported");
  if (StringRef epilogue = config->getString("epilogue").value_or("DEFAULT");
      epilogue != "DEFAULT")
    place.fail("the epilogue '" + epilogue + "' is not supported");

  // Protocol buffers write 64-bit numbers as strings, and leave zeros out.
  auto dims = [&](StringRef key) {
    Dims values;
    if (const llvm::json::Array *array = numbers->getArray(key))
      for (const llvm::json::Value &entry : *array) {
        int64_t value = entry.getAsInteger().value_or(-1);
        values.push_back(
            entry.getAsString().value_or("").getAsInteger(10, value)
                ? entry.getAsInteger().value_or(-1)
                : value);
      }
    return values;
  };
  auto real = [&](StringRef key) { return config->getNumber(key).value_or(0); };
  GemmConfig gemm{{real("alpha_real"), real("alpha_imag")},
                  real("beta"),
                  DotDimensionsAttr::get(b.getContext(),
                                         dims("lhs_batch_dimensions"),
                                         dims("rhs_batch_dimensions"),
                                         dims("lhs_contracting_dimensions"),
                                         dims("rhs_contracting_dimensions")),
                  {}};
  if (const llvm::json::Object *precision =
          config->getObject("precision_config")) {
    SmallVector<Attribute> tags;
    if (const llvm::json::Array *names =
            precision->getArray("operand_precision"))
      for (const llvm::json::Value &name : *names)
        tags.push_back(precisionNamed(place, name.getAsString().value_or("")));
    gemm.precision.set(precisionAttrName, b.getArrayAttr(tags));
    if (Attribute algorithm = algorithmNamed(
            place, precision->getString("algorithm").value_or("unset"),
            operands))
      gemm.precision.set(algorithmAttrName, algorithm);
  }
  return gemm;
}

} // namespace rp::hlo
