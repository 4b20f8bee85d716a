// The attributes by which a front end tells rp about a program, beyond its ops.

#ifndef RP_DIALECT_RP_MARKS_H
#define RP_DIALECT_RP_MARKS_H

#include "mlir/IR/BuiltinOps.h"
#include "rp/Support/LLVM.h"

namespace rp {

/// Unit attributes. The dialect verifies where each may stand.
namespace mark {

// Of a module.

/// PyTorch's front end wrote it, so its ops are named by their modules.
constexpr StringLiteral pytorch = "rp.pytorch";
/// Its backward pass may follow in another program.
constexpr StringLiteral forward = "rp.forward";
/// It is a piece of a program, and need not match any site.
constexpr StringLiteral piece = "rp.piece";

// Of a module or an op.

/// It is of the backward pass.
constexpr StringLiteral backward = "rp.backward";

// Of an op or an argument.

/// The value is a step within one of the user's ops.
constexpr StringLiteral inside = "rp.inside";
/// A backward pass starts from the value.
constexpr StringLiteral gradient = "rp.gradient";

// Of an op.

/// The model would compute it in f32 even if its tensors were narrower.
constexpr StringLiteral upcast = "rp.upcast";
/// A later select, which is a `choice`, may discard the result. The model then
/// never computes it.
constexpr StringLiteral speculative = "rp.speculative", choice = "rp.choice";
/// It is part of a sampler of `jax.random`.
constexpr StringLiteral sampler = "rp.sampler";
/// The select gives its last operand, but for the elements that are masked.
constexpr StringLiteral unmasked = "rp.unmasked";
/// The loop is rp's own, and no rounding can keep it from ending.
constexpr StringLiteral bounded = "rp.bounded";

// Of a dot or a convolution.

/// It is of a backward pass, and comes from one with a weight, or without.
constexpr StringLiteral weighted = "rp.weighted", attention = "rp.attention";
/// It is of a backward pass, and comes from a vocabulary head, or a router.
constexpr StringLiteral head = "rp.head", router = "rp.router";
/// It is all that a `torch.nn.Linear` does with a weight of its own.
constexpr StringLiteral linear = "rp.linear";
/// Its framework would not let a GPU take its f32 as tf32.
constexpr StringLiteral noTF32 = "rp.no_tf32";

// Of an argument.

constexpr StringLiteral weight = "rp.weight";
/// It is in memory's order. Its one user, a transpose, gives it as the user
/// knows it.
constexpr StringLiteral transposed = "rp.transposed";

// Of a function's result.

/// It is part of a language model's cache, which a study does not judge.
constexpr StringLiteral cache = "rp.cache";

} // namespace mark

/// The framework's name and source lines for an op or an argument. They are
/// written as a location is, but an attribute is always printed.
constexpr StringLiteral originAttrName = "rp.origin";
/// A result's name, which JAX gives as `jax.result_info`. An empty one is for a
/// result that the user never sees.
constexpr StringLiteral resultNameAttrName = "rp.name";
/// For a module from a model of `transformers`, how that model reads its
/// labels: "causal", "seq2seq" or "aligned".
constexpr StringLiteral labelsAttrName = "rp.labels";
/// For a piece, the rows of the embedding tables that earlier pieces read.
constexpr StringLiteral vocabulariesAttrName = "rp.vocabularies";

/// A check of this target, with a message after it, states what the framework
/// requires of the inputs, such as an index within its range.
constexpr StringLiteral requirementPrefix = "check.require: ";
bool isRequirement(Operation *op);
/// For a program that goes where no error can be reported.
void dropRequirements(ModuleOp module);

bool hasMark(Operation *op, StringRef mark);
/// That of the function's argument, or of the op that gives the value.
bool hasMark(Value value, StringRef mark);
void setMark(Operation *op, StringRef mark);

/// The `rp.origin`, or without one the location.
Location originLocOf(Operation *op);
Location originLocOf(Value value);

/// The attributes that pass from `op` to the ops that spell it out.
mlir::DictionaryAttr inheritedFrom(Operation *op);
/// Terminators and the ops on single elements are no sites, and take none.
bool takesMarks(Operation *op);

/// Gives attributes to what has its name in its location alone, as JAX and XLA
/// write it, or its marks, as in the files of rp 0.2. True if there was any.
bool pinLocations(ModuleOp module);

/// Removes the ops' origins, and the marks that only choose sites.
void dropOrigins(ModuleOp module);

} // namespace rp

#endif // RP_DIALECT_RP_MARKS_H
