// Converts the attributes of expanded HLO instructions to their StableHLO form.

#include "HLOAttributes.h"

#include "mlir/AsmParser/AsmParser.h"

using namespace mlir;

namespace rp::hlo {

NamedAttrList convertExpandedAttributes(Cursor source,
                                        const Instruction &instruction) {
  Builder b(source.location().getContext());
  StringRef opcode = instruction.opcode;
  auto has = [&](StringRef key) {
    return instruction.attributes.contains(key);
  };
  auto text = [&](StringRef key) { return required(source, instruction, key); };
  NamedAttrList result;
  auto setFlag = [&](StringRef key) {
    result.set(key, b.getBoolAttr(has(key) && text(key).accept("true")));
  };
  auto setWord = [&](StringRef key, StringRef word) {
    result.set(key, b.getStringAttr(word.upper()));
  };

  if (opcode == "cholesky") {
    setFlag("lower");
  } else if (opcode == "triangular-solve") {
    for (StringRef key : {"left_side", "lower", "unit_diagonal"})
      setFlag(key);
    setWord("transpose_a",
            has("transpose_a") ? text("transpose_a").word() : "no_transpose");
  } else if (opcode == "fft") {
    setWord("fft_type", text("fft_type").word());
    result.set("fft_length",
               b.getDenseI64ArrayAttr(text("fft_length").integers()));
  } else if (opcode == "rng-bit-generator") {
    setWord("rng_algorithm", text("algorithm").word().split('_').second);
  } else if (opcode.starts_with("batch-norm")) {
    double epsilon = 0;
    if (text("epsilon").balanced().getAsDouble(epsilon))
      text("epsilon").fail("expected a number");
    result.set("epsilon", b.getF32FloatAttr(static_cast<float>(epsilon)));
    result.set("feature_index",
               b.getI64IntegerAttr(text("feature_index").integer()));
  } else if (has("backend_config")) {
    // A call through XLA's FFI has its fields in MLIR's syntax.
    Cursor in = text("backend_config"), place = in;
    std::string config =
        in.startsWith("\"") ? in.string() : in.balanced().str();
    Attribute fields = b.getStringAttr(config);
    if (StringRef(config).starts_with("{")) {
      ScopedDiagnosticHandler quiet(b.getContext(), [](Diagnostic &) {});
      fields = findTooDeep(config) ? nullptr
                                   : parseAttribute(config, b.getContext());
    }
    if (fields)
      result.set("backend_config", fields);
    else
      place.fail("the backend_config is not a dictionary of attributes");
  }
  return result;
}

} // namespace rp::hlo
