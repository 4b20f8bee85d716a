// Formats and tensor cores as attributes.

#include "Syntax.h"

using namespace mlir;

namespace rp {

LogicalResult FormatAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, StringRef spelling,
    Format format) { // NOLINT(performance-unnecessary-value-param):
                     // TableGen declares it.
  llvm::Expected<Format> parsed = Format::parse(spelling);
  if (!parsed)
    return emitError() << llvm::toString(parsed.takeError());
  if (*parsed != format)
    return emitError() << "'" << spelling << "' is not " << format.str();
  return success();
}

Attribute FormatAttr::parse(AsmParser &parser, Type) {
  Attribute format;
  if (parser.parseLess() || parseFormatName(parser, format) ||
      parser.parseGreater())
    return {};
  return format;
}

void FormatAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printer.printString(getSpelling());
  printer << '>';
}

LogicalResult
TensorCoreAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       StringRef spelling, StringRef lhs, StringRef rhs) {
  llvm::Expected<TensorCore> core = TensorCore::parse(spelling);
  if (!core)
    return emitError() << llvm::toString(core.takeError());
  if (lhs.empty() && rhs.empty())
    return success();
  Format formats[2];
  for (auto [format, text] : llvm::zip_equal(formats, std::array{lhs, rhs})) {
    if (llvm::Error error = Format::parse(text).moveInto(format))
      return emitError() << llvm::toString(std::move(error));
    if (!format.fitsOperand() || format.isStochastic())
      return emitError() << "a tensor core's operands must be float formats "
                            "without a scale or stochastic rounding, not '"
                         << text << "'";
  }
  if (!core->unitFor(formats[0], formats[1]))
    return emitError() << core->describeLack(formats[0], formats[1]);
  return success();
}

TensorCore TensorCoreAttr::getValue() const {
  return llvm::cantFail(TensorCore::parse(getSpelling()));
}

Attribute parseIfString(Attribute attribute) {
  auto name = dyn_cast_if_present<StringAttr>(attribute);
  if (!name)
    return attribute;
  if (auto format = llvm::expectedToOptional(Format::parse(name)))
    return FormatAttr::get(name.getContext(), *format);
  return attribute;
}

Attribute parseAccumulate(Attribute attribute) {
  if (auto text = dyn_cast_if_present<StringAttr>(attribute))
    if (auto sum = llvm::expectedToOptional(Accumulator::parse(text)))
      return sum->core() ? Attribute(TensorCoreAttr::get(text.getContext(),
                                                         *sum->core()))
                         : FormatAttr::get(text.getContext(), *sum->format());
  return attribute;
}

} // namespace rp
