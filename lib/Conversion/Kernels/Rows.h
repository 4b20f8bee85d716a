// What a kernel that goes row by row keeps of its rows.

#ifndef RP_LIB_CONVERSION_KERNELS_ROWS_H
#define RP_LIB_CONVERSION_KERNELS_ROWS_H

#include "TwinKernel.h"

namespace rp {

/// How many rows the work goes by; 0 if it does not.
int64_t countRows(const Work &kernel);
/// The most elements that an op reads for one of them.
int64_t longestRowOf(const Work &kernel, int64_t rows);

/// The values that are kept for each batch of rows before its last pass, which
/// finds them again. Those with more than one element in a row stay within the
/// bytes.
SmallVector<Value> chooseStaged(const Work &kernel, int64_t rows, int64_t batch,
                                int64_t maxStagedBytes);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_ROWS_H
