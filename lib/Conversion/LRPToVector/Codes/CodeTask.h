// What the two kinds of task of a dot of integer codes share.

#ifndef RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETASK_H
#define RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETASK_H

#include "CodePlan.h"

namespace rp {

/// A task owns some rows and some panels of one batch's result.
class CodeTask : protected CodePlan {
protected:
  using Panel = Blocking::Block;

  CodeTask(const CodePlan &plan, Task &task);

  void forEachPanel(function_ref<void(const Panel &)> body) const;
  /// Calls `body` with each column's position, in the dot and in the panel.
  void
  forEachColumn(const Panel &panel,
                function_ref<void(const Index &, const Index &)> body) const;
  /// Cuts `total` into parts of `length`, of which the last may be shorter.
  /// Calls `body` with each one's number and length.
  void forEachPart(int64_t total, int64_t length,
                   function_ref<void(const Index &, int64_t)> body) const;

  Value words(int64_t count) const;
  /// The number of spans, rounded up to whole pieces of words.
  int64_t paddedSpans() const;
  /// A word for each span of each of a panel's columns.
  Value allocateLines() const;
  /// Turns such words from [column][span] into [span][column].
  void transposeLines(Value source, Value target) const;

  Index positionOf(int side, const Index &inFree, const Index &term) const;
  /// A row's factors for `terms`, and then zeros up to `lanes` lanes. So the
  /// columns may hold anything past the depth.
  Num factorsAt(const Index &row, const Index &terms, int64_t lanes) const;
  /// The columns' codes, before their zero points are taken off.
  Num codesAt(const Index &column, const Index &term, unsigned bits) const;
  /// Where a column starts in `bytes`.
  Index startOf(const Index &column) const;
  /// The bytes, in the tile's encoding, of a column that lies along the depth.
  Num bytesAt(const Index &column, const Index &byte) const;
  /// The bits of the columns' scales, and their zero points plus the bias.
  Num scalesAt(const Index &column, const Index &span) const;
  Num zeroPointsAt(const Index &column, const Index &span) const;

  /// Calls `body` with each row's position, in the dot and within the task.
  void forEachRow(function_ref<void(const Index &, const Index &)> body) const;
  /// Runs the epilogue on a panel's totals, which are [row][column].
  void finishPanel(const Panel &panel, Value totals) const;

  Task &task;
  Emitter &b;
  Index inBatch;
  Num firstRow, rowCount;
};

/// For any number of rows.
void emitTiledTask(const CodePlan &plan, Task &task);
/// For one row, with a plan from `CodePlan::forOneRow`.
void emitOneRowTask(const CodePlan &plan, Task &task);

} // namespace rp

#endif // RP_LIB_CONVERSION_LRPTOVECTOR_CODES_CODETASK_H
