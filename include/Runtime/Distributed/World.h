// The processes that run a program together.

#ifndef RP_RUNTIME_DISTRIBUTED_WORLD_H
#define RP_RUNTIME_DISTRIBUTED_WORLD_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace rp {

/// The processes that run a program together, one for each replica. The base
/// class is a single process; a subclass connects several.
class World {
public:
  /// Bytes to send to another rank, or a buffer for the bytes that it sends.
  struct Message {
    int64_t peer;
    char *data;
    int64_t bytes;
  };

  static World &alone();
  virtual ~World() = default;

  /// Returns when all messages have been sent and received. Peers must pass the
  /// same `step`; if they do not, they have diverged, and all ranks abort.
  virtual void exchange(int64_t step, llvm::ArrayRef<Message> sends,
                        llvm::ArrayRef<Message> receives) {}

  /// Waits for every rank to call this, and returns each rank's string. If a
  /// rank calls `announceFailure` instead, returns its message as an error.
  llvm::Expected<std::vector<std::string>> share(llvm::StringRef mine = {});
  /// Reports a failure to the other ranks, unless `share` has already done so.
  void announceFailure(llvm::StringRef message);

  int64_t rank = 0, size = 1;
  /// Whether `mpirun` started this process. Any output then looks like a
  /// terminal.
  bool isLaunched = false;
  /// A hint for error messages, on how to get more replicas.
  llvm::StringRef advice = "only rp-run and rp-sweep run several replicas";

private:
  llvm::Expected<std::vector<std::string>> share(llvm::StringRef mine,
                                                 bool isFailure);

  bool failureIsKnown = false;
};

} // namespace rp

#endif // RP_RUNTIME_DISTRIBUTED_WORLD_H
