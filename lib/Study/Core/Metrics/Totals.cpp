// What one choice of roundings has given so far, in sums that any number of
// batches add to.

#include "Totals.h"

#include <charconv>

using namespace mlir;

namespace rp {
namespace {

/// Visits each number in the order in which it is stored. `visit.size` comes
/// before a list's items.
template <typename SomeTally, typename Visitor>
void visitNumbers(SomeTally &tally, Visitor &visit) {
  auto all = [&](auto &...numbers) { (visit(numbers), ...); };
  auto list = [&](auto &items, auto visitItem) {
    visit.size(items);
    for (auto &item : items)
      visitItem(item);
  };
  auto &scores = tally.scores;
  all(tally.next, tally.batches, tally.gaveUp, tally.agreeingRows, tally.rows,
      scores.pairs, scores.sum, scores.count, scores.referenceSum,
      scores.referenceCount, scores.gaps, scores.gapSquares, scores.gapCounts,
      scores.countSquares);
  list(tally.outputs, [&](auto &output) {
    all(output.distance.off, output.distance.size, output.distance.largest,
        output.distance.nonFinite, output.argument, output.change);
  });
  list(tally.curve, all);
  list(tally.ranges, [&](auto &range) {
    all(range.values, range.overflowed, range.vanished, range.smallest,
        range.largest, range.firstOctave);
    list(range.octaves, all);
  });
}

struct Writer {
  template <typename Number>
  void operator()(Number number) {
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), +number).ptr);
    text += ' ';
  }
  void size(const auto &items) { (*this)(items.size()); }

  std::string text;
};

struct Parser {
  template <typename Number>
  void operator()(Number &number) {
    decltype(+number) read{};
    auto [end, error] = std::from_chars(text.begin(), text.end(), read);
    isValid &= error == std::errc();
    text = text.drop_front(end - text.begin()).ltrim();
    number = read;
  }
  void size(auto &items) {
    size_t count = 0;
    (*this)(count);
    isValid &= count <= text.size();
    items.resize(isValid ? count : 0);
  }

  StringRef text;
  bool isValid = true;
};

} // namespace

void PairedScores::add(Score mine, Score reference) {
  // The counts differ for a metric such as precision.
  double gap = mine.sum - (mine.count == reference.count || reference.count == 0
                               ? reference.sum
                               : reference.sum * mine.count / reference.count);
  add({mine.count > 0 ? 1.0 : 0.0, mine.sum, mine.count, reference.sum,
       reference.count, gap, gap * gap, gap * mine.count,
       mine.count * mine.count});
}

void PairedScores::add(const PairedScores &other) {
  using Self = PairedScores;
  for (double Self::*field :
       {&Self::pairs, &Self::sum, &Self::count, &Self::referenceSum,
        &Self::referenceCount, &Self::gaps, &Self::gapSquares, &Self::gapCounts,
        &Self::countSquares})
    this->*field += other.*field;
}

void Tally::add(const Tally &other) {
  next = other.next;
  batches += other.batches;
  gaveUp |= other.gaveUp;
  agreeingRows += other.agreeingRows;
  rows += other.rows;
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (auto [own, later] : llvm::zip(outputs, other.outputs)) {
    own.distance.add(later.distance);
    own.argument = own.argument < 0 ? later.argument : own.argument;
    own.change = std::hypot(own.change, later.change);
  }
  scores.add(other.scores);
  llvm::append_range(curve, other.curve);
  ranges.resize(std::max(ranges.size(), other.ranges.size()));
  for (auto [own, later] : llvm::zip(ranges, other.ranges))
    own.add(later);
}

std::string Tally::str() const {
  Writer writer;
  visitNumbers(*this, writer);
  writer.text.pop_back();
  return writer.text;
}

std::optional<Tally> Tally::parse(StringRef text) {
  constexpr int mostOctaves = 2048;
  Tally tally;
  Parser parser{text};
  visitNumbers(tally, parser);
  bool isValid = parser.isValid && parser.text.empty() &&
                 llvm::all_of(tally.ranges, [](const RangeProfile &range) {
                   return range.firstOctave > -mostOctaves &&
                          range.firstOctave < mostOctaves &&
                          range.octaves.size() < mostOctaves;
                 });
  return isValid ? std::optional(tally) : std::nullopt;
}

} // namespace rp
