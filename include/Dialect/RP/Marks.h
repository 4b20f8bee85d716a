// Marks: attributes in which a front end passes extra facts about a program.

#ifndef RP_DIALECT_RP_MARKS_H
#define RP_DIALECT_RP_MARKS_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// The marks are unit attributes. The dialect verifies where each may appear.
namespace mark {

// Marks on a module.

/// The PyTorch front end wrote the module, so ops are named after their PyTorch
/// modules.
constexpr StringLiteral pytorch = "rp.pytorch";
/// The module is a forward pass, whose backward pass may be in another program.
constexpr StringLiteral forward = "rp.forward";
/// The module is only a piece of a program, so a selection may match no site.
constexpr StringLiteral piece = "rp.piece";

// Marks on a module or an op.

/// The module or op belongs to the backward pass.
constexpr StringLiteral backward = "rp.backward";

// Marks on an op or an argument.

/// The value is an intermediate result within one of the user's ops.
constexpr StringLiteral inside = "rp.inside";
/// A backward pass starts from the value.
constexpr StringLiteral gradient = "rp.gradient";

// Marks on an op.

/// The model would compute this op in f32 even if its tensors were narrower.
constexpr StringLiteral upcast = "rp.upcast";
/// A later select, marked `choice`, may discard the result of a `speculative`
/// op. In that case the original model never computes the result.
constexpr StringLiteral speculative = "rp.speculative", choice = "rp.choice";
/// The op is part of a `jax.random` sampler.
constexpr StringLiteral sampler = "rp.sampler";
/// The select returns its last operand, except at masked elements.
constexpr StringLiteral unmasked = "rp.unmasked";
/// rp generated the loop, and no rounding can keep it from terminating.
constexpr StringLiteral bounded = "rp.bounded";

// Marks on a dot or a convolution.

/// The op is in a backward pass. It derives from a forward contraction with a
/// weight operand (`weighted`) or without one (`attention`).
constexpr StringLiteral weighted = "rp.weighted", attention = "rp.attention";
/// The op is in a backward pass, and derives from a vocabulary head or a
/// router.
constexpr StringLiteral head = "rp.head", router = "rp.router";
/// The op is the product of a plain `torch.nn.Linear` with its own weight.
constexpr StringLiteral linear = "rp.linear";
/// If both operands are dequantized codes, the op sums the codes and scales the
/// sums. `--rp-quantize` makes the codes and scales its operands.
constexpr StringLiteral takesCodes = "rp.takes_codes";
/// On an addition whose first operand is a dot: if the dot has a running sum
/// that is never promoted, that sum starts from the second operand instead.
constexpr StringLiteral resumes = "rp.resumes";
/// The framework would not let a GPU compute this op's f32 operands as tf32.
constexpr StringLiteral noTF32 = "rp.no_tf32";
/// Each factor of this contraction is a bf16 value or a NaN. `--rp-fuse` sets
/// it.
constexpr StringLiteral bf16Factors = "rp.bf16_factors";
/// The run-time format of this rounding of f32 or f64 always `isPlainFormat`. A
/// study sets it.
constexpr StringLiteral plainFormat = "rp.plain_format";
/// The run-time format of this rounding is never stochastic. A study sets it.
constexpr StringLiteral deterministic = "rp.deterministic";

// Marks on an argument.

constexpr StringLiteral weight = "rp.weight";
/// The argument's dimensions are in memory order. Its only use is a transpose,
/// which restores the shape that the user knows.
constexpr StringLiteral transposed = "rp.transposed";

// Marks on a function's result.

/// The result is part of a language model's cache, which studies do not score.
constexpr StringLiteral cache = "rp.cache";

} // namespace mark

/// The framework's name and source lines for an op or an argument. The value is
/// a location, stored as an attribute so that it is always printed.
constexpr StringLiteral originAttrName = "rp.origin";
/// A result's name, like JAX's `jax.result_info`. An empty name marks a result
/// that the user never sees.
constexpr StringLiteral resultNameAttrName = "rp.name";
/// On a module made from a `transformers` model, how that model reads its
/// labels: "causal", "seq2seq" or "aligned".
constexpr StringLiteral labelsAttrName = "rp.labels";
/// On a piece of a program, the row counts of the embedding tables that earlier
/// pieces read.
constexpr StringLiteral vocabulariesAttrName = "rp.vocabularies";

/// On an attention's second dot, the `AttentionKernel` that computes it.
constexpr StringLiteral kernelAttrName = "rp.kernel";

/// On a private function, the path of the layer whose ops it holds. On a call
/// of it, the path of an equal layer, whose names the ops take when the
/// importer inlines them.
constexpr StringLiteral layerAttrName = "rp.layer";

/// On an argument, the number of the result that is its new value. The caller
/// passes one buffer for both, so the program may update it in place.
constexpr StringLiteral updatedAttrName = "rp.updated_by";

/// A check whose target is this prefix and a message states what the framework
/// requires of the inputs, such as an index being in range.
constexpr StringLiteral requirementPrefix = "check.require: ";
bool isRequirement(Operation *op);
/// Removes those checks, for a program that will run where it cannot report
/// errors.
void dropRequirements(ModuleOp module);

bool hasMark(Operation *op, StringRef mark);
/// Whether the function argument, or the op that defines `value`, has the mark.
bool hasMark(Value value, StringRef mark);
void setMark(Operation *op, StringRef mark);

/// The `rp.origin` attribute, or the location if there is no such attribute.
Location originLocOf(Operation *op);
Location originLocOf(Value value);

/// The attributes of `op` that the ops of its expansion inherit.
mlir::DictionaryAttr inheritedFrom(Operation *op);
/// Whether the op can carry marks. Terminators and ops in scalar regions
/// cannot, because they are not sites.
bool takesMarks(Operation *op);

/// Copies information from locations into attributes: the names that JAX and
/// XLA write there, and the marks that files of rp 0.2 have there. Returns
/// whether any attribute was added.
bool pinLocations(ModuleOp module);

/// Removes the ops' origins, and the marks that serve only to select sites.
void dropOrigins(ModuleOp module);

} // namespace rp

#endif // RP_DIALECT_RP_MARKS_H
