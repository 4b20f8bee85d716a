// Chooses which values a row-by-row kernel keeps between passes over a row.

#ifndef RP_LIB_CONVERSION_KERNELS_ROWS_H
#define RP_LIB_CONVERSION_KERNELS_ROWS_H

#include "TwinKernel.h"

namespace rp {

/// The number of rows if the work runs row by row; else 0.
int64_t countRows(const Work &kernel);
/// The most elements that any op reads for one row.
int64_t longestRowOf(const Work &kernel, int64_t rows);

/// The values to store for each batch of rows, so that the last pass can reload
/// them. Those with more than one element per row fit in `maxStagedBytes`.
SmallVector<Value> chooseStaged(const Work &kernel, int64_t rows, int64_t batch,
                                int64_t maxStagedBytes);

} // namespace rp

#endif // RP_LIB_CONVERSION_KERNELS_ROWS_H
