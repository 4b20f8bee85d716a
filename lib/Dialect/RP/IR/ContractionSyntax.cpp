// The syntax of dots and convolutions.

#include "Syntax.h"

using namespace mlir;

namespace rp {
namespace {

constexpr auto square = AsmParser::Delimiter::Square;

/// `= [0] x [1]`
ParseResult parseDimsPair(AsmParser &parser, SmallVector<int64_t> &lhs,
                          SmallVector<int64_t> &rhs) {
  auto parseInto = [&](SmallVector<int64_t> &dims) {
    FailureOr<SmallVector<int64_t>> parsed = parseDims(parser);
    dims = parsed.value_or(dims);
    return ParseResult(parsed);
  };
  return failure(parser.parseEqual() || parseInto(lhs) ||
                 parser.parseKeyword("x") || parseInto(rhs));
}

/// Parses a list such as `[b, 0, f]`. `positions` receives the position of each
/// of `letters`, followed by the positions of 0, 1, ...
ParseResult parseRoles(AsmParser &parser, StringRef letters, Dims &positions) {
  SMLoc loc = parser.getCurrentLocation();
  Dims roles;
  if (parser.parseCommaSeparatedList(square, [&]() -> ParseResult {
        StringRef letter;
        if (succeeded(parser.parseOptionalKeyword(&letter))) {
          roles.push_back(letter.size() == 1
                              ? static_cast<int64_t>(letters.find(letter))
                              : -1);
          return success();
        }
        uint16_t spatial = 0;
        ParseResult parsed = parser.parseInteger(spatial);
        roles.push_back(spatial + 2);
        return parsed;
      }))
    return failure();
  for (int64_t role = 0; role < std::max<int64_t>(std::ssize(roles), 2);
       ++role) {
    const int64_t *found = llvm::find(roles, role);
    if (found == roles.end())
      return parser.emitError(loc, "expected '")
             << letters.take_front() << "', '" << letters.drop_front()
             << "' and the spatial dimensions 0, 1, ..., each once";
    positions.push_back(found - roles.begin());
  }
  return success();
}

void printRoles(AsmPrinter &printer, StringRef letters,
                ArrayRef<int64_t> positions) {
  printer << '[';
  llvm::interleaveComma(
      sequence(std::ssize(positions)), printer, [&](int64_t dim) {
        int64_t role = llvm::find(positions, dim) - positions.begin();
        if (role < 2)
          printer << letters[role];
        else
          printer << role - 2;
      });
  printer << ']';
}

} // namespace

ParseResult parsePrecisionTag(AsmParser &parser, Precision &tag) {
  SMLoc loc = parser.getCurrentLocation();
  StringRef word;
  if (parser.parseKeyword(&word))
    return failure();
  std::optional<Precision> known = symbolizePrecision(word);
  if (!known)
    return parser.emitError(loc, "unknown precision '")
           << word << "'; the tags are DEFAULT, HIGH and HIGHEST";
  tag = *known;
  return success();
}

void printPrecisionTag(AsmPrinter &printer, Precision tag) {
  printer << stringifyPrecision(tag);
}

ParseResult parseDotDimensions(OpAsmParser &parser, DotDimensionsAttr &dims) {
  SmallVector<int64_t> lhsBatch, rhsBatch, lhsContracted, rhsContracted;
  if ((succeeded(parser.parseOptionalKeyword("batching_dims")) &&
       (parseDimsPair(parser, lhsBatch, rhsBatch) || parser.parseComma())) ||
      parser.parseKeyword("contracting_dims") ||
      parseDimsPair(parser, lhsContracted, rhsContracted))
    return failure();
  dims = DotDimensionsAttr::get(parser.getContext(), lhsBatch, rhsBatch,
                                lhsContracted, rhsContracted);
  return success();
}

void printDotDimensions(OpAsmPrinter &printer, Operation *,
                        DotDimensionsAttr dims) {
  auto printPair = [&](StringRef name, ArrayRef<int64_t> lhs,
                       ArrayRef<int64_t> rhs) {
    printer << name << " = ";
    printDims(printer, lhs);
    printer << " x ";
    printDims(printer, rhs);
  };
  if (!dims.getLhsBatchingDimensions().empty()) {
    printPair("batching_dims", dims.getLhsBatchingDimensions(),
              dims.getRhsBatchingDimensions());
    printer << ", ";
  }
  printPair("contracting_dims", dims.getLhsContractingDimensions(),
            dims.getRhsContractingDimensions());
}

ParseResult parseDotPrecision(OpAsmParser &parser, ArrayAttr &tags,
                              DotAlgorithmAttr &algorithm) {
  SMLoc loc = parser.getCurrentLocation();
  Attribute parsed;
  if (parseDotPrecision(parser, tags, parsed))
    return failure();
  algorithm = dyn_cast_if_present<DotAlgorithmAttr>(parsed);
  return algorithm == parsed
             ? ParseResult(success())
             : parser.emitError(loc, "expected a dot algorithm, not ")
                   << parsed;
}

ParseResult parseDotPrecision(OpAsmParser &parser, ArrayAttr &tags,
                              Attribute &algorithm) {
  while (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("algorithm"))) {
      if (parser.parseEqual())
        return failure();
      OptionalParseResult inFull = parser.parseOptionalAttribute(algorithm);
      if (!inFull.has_value())
        algorithm = DotAlgorithmAttr::parse(parser, Type());
      if (!algorithm)
        return failure();
      continue;
    }
    SmallVector<Attribute> parsed;
    if (parser.parseKeyword("precision") || parser.parseEqual() ||
        parser.parseCommaSeparatedList(square, [&] {
          Precision tag{};
          ParseResult result = parsePrecisionTag(parser, tag);
          parsed.push_back(PrecisionAttr::get(parser.getContext(), tag));
          return result;
        }))
      return failure();
    tags = parser.getBuilder().getArrayAttr(parsed);
  }
  return success();
}

ParseResult
parseDotParameters(OpAsmParser &parser,
                   SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands) {
  if (succeeded(parser.parseOptionalKeyword("count")) ||
      succeeded(parser.parseOptionalKeyword("from")))
    return parser.parseOperand(operands.emplace_back());
  for (StringRef keyword : {"scales", "zero_points"}) {
    if (failed(parser.parseOptionalKeyword(keyword)))
      break;
    if (parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
        parser.parseComma() || parser.parseOperand(operands.emplace_back()) ||
        parser.parseRParen())
      return failure();
  }
  return success();
}

void printDotParameters(OpAsmPrinter &printer, Operation *,
                        OperandRange operands) {
  if (operands.size() == 1)
    printer << (isFloat(elementOf(operands[0])) ? " from " : " count ")
            << operands[0];
  if (operands.size() > 1)
    printer << " scales(" << operands.take_front(2) << ')';
  if (operands.size() > 2)
    printer << " zero_points(" << operands.drop_front(2) << ')';
}

void printDotPrecision(OpAsmPrinter &printer, Operation *, ArrayAttr tags,
                       Attribute algorithm) {
  if (tags) {
    printer << ", precision = [";
    llvm::interleaveComma(
        tags.getAsValueRange<PrecisionAttr, Precision>(), printer,
        [&](Precision tag) { printPrecisionTag(printer, tag); });
    printer << ']';
  }
  if (algorithm) {
    printer << ", algorithm = ";
    if (auto ofDot = dyn_cast<DotAlgorithmAttr>(algorithm))
      printer.printStrippedAttrOrType(ofDot);
    else
      printer.printAttributeWithoutType(algorithm);
  }
}

ParseResult parseConvDimensions(AsmParser &parser, ConvDimensionsAttr &dims) {
  Dims input, kernel, output;
  if (parseRoles(parser, "bf", input) || parser.parseKeyword("x") ||
      parseRoles(parser, "io", kernel) || parser.parseArrow() ||
      parseRoles(parser, "bf", output))
    return failure();
  dims = ConvDimensionsAttr::get(parser.getContext(), input, kernel, output);
  return success();
}

void printConvDimensions(AsmPrinter &printer, Operation *,
                         ConvDimensionsAttr dims) {
  printRoles(printer, "bf", dims.getInput());
  printer << 'x';
  printRoles(printer, "io", dims.getKernel());
  printer << "->";
  printRoles(printer, "bf", dims.getOutput());
}

Attribute ConvDimensionsAttr::parse(AsmParser &parser, Type) {
  ConvDimensionsAttr dims;
  if (parser.parseLess() || parseConvDimensions(parser, dims) ||
      parser.parseGreater())
    return {};
  return dims;
}

void ConvDimensionsAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printConvDimensions(printer, nullptr, *this);
  printer << '>';
}

ParseResult parseConvWindow(OpAsmParser &parser, DenseI64ArrayAttr &strides,
                            DenseIntElementsAttr &padding,
                            DenseI64ArrayAttr &lhsDilation,
                            DenseI64ArrayAttr &rhsDilation,
                            DenseBoolArrayAttr &reversal) {
  Builder &b = parser.getBuilder();
  StringRef key;
  for (SMLoc loc = parser.getCurrentLocation();
       succeeded(parser.parseOptionalKeyword(&key));
       loc = parser.getCurrentLocation()) {
    Dims values;
    auto number = [&] { return parser.parseInteger(values.emplace_back()); };
    auto entry = [&]() -> ParseResult {
      if (key != "pad")
        return number();
      return failure(parser.parseLSquare() || number() || parser.parseComma() ||
                     number() || parser.parseRSquare());
    };
    if (parser.parseEqual() || parser.parseCommaSeparatedList(square, entry))
      return failure();
    if (key == "stride")
      strides = b.getDenseI64ArrayAttr(values);
    else if (key == "lhs_dilate")
      lhsDilation = b.getDenseI64ArrayAttr(values);
    else if (key == "rhs_dilate")
      rhsDilation = b.getDenseI64ArrayAttr(values);
    else if (key == "reverse")
      reversal = b.getDenseBoolArrayAttr(SmallVector<bool>(ArrayRef(values)));
    else if (key == "pad")
      padding = DenseIntElementsAttr::get(
          RankedTensorType::get({std::ssize(values) / 2, 2}, b.getI64Type()),
          values);
    else
      return parser.emitError(loc, "unknown window field '")
             << key
             << "'; the fields are stride, pad, lhs_dilate, rhs_dilate and "
                "reverse";
    if (failed(parser.parseOptionalComma()))
      break;
  }
  return success();
}

void printConvWindow(OpAsmPrinter &printer, Operation *,
                     DenseI64ArrayAttr strides, DenseIntElementsAttr padding,
                     DenseI64ArrayAttr lhsDilation,
                     DenseI64ArrayAttr rhsDilation,
                     DenseBoolArrayAttr reversal) {
  llvm::ListSeparator comma;
  auto printField = [&](StringRef key, auto array) {
    if (array) {
      printer << StringRef(comma) << key << " = ";
      array.print(printer);
    }
  };
  printField("stride", strides);
  if (padding) {
    Dims amounts(padding.getValues<int64_t>());
    printer << StringRef(comma) << "pad = [";
    llvm::interleaveComma(
        sequence(std::ssize(amounts) / 2), printer, [&](int64_t dim) {
          printDims(printer, ArrayRef(amounts).slice(2 * dim, 2));
        });
    printer << ']';
  }
  printField("lhs_dilate", lhsDilation);
  printField("rhs_dilate", rhsDilation);
  printField("reverse", reversal);
}

} // namespace rp
