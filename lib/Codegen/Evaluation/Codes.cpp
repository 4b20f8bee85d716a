// The evaluator's rules for ops that pack, unpack and dequantize codes.

#include "rp/Codegen/Elements/Pointwise.h"
#include "rp/Codegen/Elements/Products.h"
#include "rp/Codegen/Evaluation/Evaluator.h"
#include "rp/Dialect/RP/Quantization.h"

#include <numeric>

using namespace mlir;

namespace rp {
namespace {

/// A code is at most 8 bits long, so it lies within two bytes.
constexpr unsigned windowBits = 16;

/// The bit patterns of `lanes` codes that are `step` bits apart, the first of
/// which starts at bit `offset` of the byte at `first`.
Num readAdjacentCodes(Evaluator &values, Value bytes, const Index &first,
                      int64_t offset, int64_t step, int64_t lanes,
                      int64_t bits) {
  int64_t count = (offset + (lanes - 1) * step + bits + 7) / 8;
  Num all = values.at(bytes, first + Index::lanes(count)).value.splat(count);
  Dims lows, pairs, rises;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    int64_t start = offset + lane * step;
    lows.push_back(start / 8);
    pairs.append({start / 8, (start + bits - 1) / 8});
    rises.push_back(windowBits - bits - start % 8);
  }
  Num windows = 8 % bits == 0 || count == 1
                    ? all.shuffle(lows).resize(windowBits)
                    : all.shuffle(pairs).asLanesOf(windowBits);
  // Shifting each lane left by its own amount is a multiplication, which more
  // CPUs have for 16-bit lanes than they have such a shift to the right.
  return (windows << values.b.integers(rises, windowBits)) >>
         (windowBits - bits);
}

/// The bit patterns of the codes that start at the positions `bit` of `bytes`.
Num readCodes(Evaluator &values, Value bytes, const Index &bit, int64_t bits) {
  Emitter &b = values.b;
  if (std::optional<int64_t> step = bit.stride();
      step && *step > 0 && *step <= windowBits) {
    auto [first, offset] = bit.first().divide(b, 8);
    if (offset.lowest() == offset.highest())
      return readAdjacentCodes(values, bytes, first, offset.lowest().asNumber(),
                               *step, bit.laneCount(), bits);
  }
  auto [byte, offset] = bit.divide(b, 8);
  Num windows = values.at(bytes, byte).value.resize(32);
  if (8 % bits != 0)
    windows =
        windows |
        values.at(bytes, (bit + (bits - 1)).divide(b, 8).first).value.resize(32)
            << 8;
  return (windows >> offset.emit(b).resize(32)) & ((1 << bits) - 1);
}

} // namespace

Index Evaluator::groupAt(Value each, const Quantized &x, Coordinates place) {
  for (auto [coordinate, group, size] :
       llvm::zip(place, x.groups, shapeOf(x.codes)))
    coordinate =
        group == size ? Index() : coordinate.divide(b, extent(group)).first;
  return linearize(b, place, shapeOf(each));
}

Num Evaluator::atGroups(Value each, const Quantized &x, const Index &index) {
  constexpr int64_t leastPiece = 4;
  ArrayRef<int64_t> shape = shapeOf(x.codes);
  Coordinates place = delinearize(b, index, shape);
  auto read = [&](const Coordinates &code) {
    return at(each, groupAt(each, x, code)).value;
  };
  // A vector that spans a few groups is read in pieces, instead of gathered.
  auto varies = [](const Index &coordinate) { return !coordinate.isUniform(); };
  if (llvm::count_if(place, varies) != 1)
    return read(place);
  size_t dim = llvm::find_if(place, varies) - place.begin();
  int64_t lanes = index.laneCount(), step = place[dim].stride().value_or(0);
  if (step <= 0 || x.groups[dim] % step != 0 || x.groups[dim] == shape[dim])
    return read(place);
  int64_t piece = std::gcd(x.groups[dim] / step, lanes);
  if (piece < leastPiece || piece == lanes)
    return read(place);
  Index first = place[dim].first();
  Nums parts;
  for (int64_t lane = 0; lane < lanes; lane += piece) {
    place[dim] = first + (Index::lanes(piece) + lane) * step;
    parts.push_back(read(place).splat(piece));
  }
  return b.concatenate(parts);
}

Num Evaluator::codeAt(const Quantized &x, const Index &index, Type type) {
  Type code = elementOf(x.codes);
  Element value = at(x.codes, index);
  if (isa<Float4E2M1FNType>(code) && isInteger(type))
    return doubledCode(toBits(value, code).resize(bitsOf(type)));
  if (!x.zeroPoints())
    return convert(value, code, type).value;
  Type wide =
      isInteger(type) ? type : b.getIntegerType(bitsOf(code) < 32 ? 32 : 64);
  Num zeroPoint = convert(atGroups(x.shifts, x, index), code, wide).value;
  return convert(convert(value, code, wide).value - zeroPoint, wide, type)
      .value;
}

Element Evaluator::compute(DequantizeOp op, const Index &index) {
  Quantized x = Quantized::of(op);
  Type real = realTypeFor({elementOf(x.scales), elementOf(op)});
  auto ofGroups = [&](Value each) {
    return convert(atGroups(each, x, index), elementOf(each), real).value;
  };
  Num value = codeAt(x, index, real);
  value = value * ofGroups(x.scales);
  if (Value offsets = x.offsets())
    value = value + ofGroups(offsets);
  return convert(value, real, elementOf(op));
}

Element Evaluator::compute(UnpackOp op, const Index &index) {
  const Format &format = op.getFormat().getValue();
  int64_t bits = format.bits(), length = shapeOf(op).back(),
          padding = 8 * shapeOf(op.getOperand()).back() - length * bits;
  Index bit = index * bits;
  if (padding > 0 && countOf(op) > length) {
    auto [row, column] = index.divide(b, length);
    bit = row * (length * bits + padding) + column * bits;
  }
  Type type = elementOf(op);
  Num patterns = readCodes(*this, op.getOperand(), bit, bits);
  if (isFloat(type) && layoutOf(type) == format.layout)
    return fromBits(patterns.resize(bits), type);
  Num code = decodeCode(patterns, format, isInteger(type));
  // The type holds every code, so nothing is rounded.
  return isInteger(type) ? code.resize(bitsOf(type), /*isSigned=*/true)
                         : toFloat(code, std::max<int64_t>(bitsOf(type), 32));
}

Element Evaluator::compute(PackOp op, const Index &index) {
  const Format &format = op.getFormat().getValue();
  Value codes = op.getOperand();
  int64_t bits = format.bits(), length = shapeOf(codes).back(),
          lanes = index.laneCount();
  auto patternsAt = [&](const Index &position) {
    Type type = elementOf(codes);
    Num code = at(codes, position).value;
    return encodeCode(isFloat(type) ? toFloat(code, 32)
                                    : code.resize(32, isSigned(type)),
                      format);
  };
  Num byte = b.integer(0, 32);
  if (fillsBytes(codes, format) && (lanes == 1 || index.stride() == 1)) {
    int64_t each = 8 / bits;
    Num all = patternsAt(index.first() * each + Index::lanes(lanes * each));
    for (int64_t phase = 0; phase < each; ++phase) {
      Dims positions = sequence(lanes);
      for (int64_t &position : positions)
        position = position * each + phase;
      byte = byte | all.shuffle(positions) << phase * bits;
    }
    return byte.resize(8);
  }
  // Add up the codes that overlap the byte, from the one with its first bit.
  auto [row, column] = index.divide(b, shapeOf(op).back());
  auto [first, offset] = (column * 8).divide(b, bits);
  for (int64_t later = 0; later * bits < 8 + offset.highest().asNumber();
       ++later) {
    Num number = (first + later).emit(b);
    Num pattern = patternsAt(
        row * length +
        Index::variable(min(number, number.like(length - 1)), length - 1));
    byte = byte | select(number < length, pattern, pattern.like(0))
                      << later * bits;
  }
  return (byte >> offset.emit(b).resize(32)).resize(8);
}

} // namespace rp
