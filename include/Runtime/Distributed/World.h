// The processes that run a program together.

#ifndef RP_RUNTIME_DISTRIBUTED_WORLD_H
#define RP_RUNTIME_DISTRIBUTED_WORLD_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace rp {

/// The processes that run a program together, one for each replica. This class
/// is a process on its own; a subclass connects several.
class World {
public:
  /// Bytes to send to another rank, or room for those that it sends.
  struct Message {
    int64_t peer;
    char *data;
    int64_t bytes;
  };

  static World &alone();
  virtual ~World() = default;

  /// Returns when all have been sent and received. Peers must give the same
  /// `step`; if they do not, they have gone different ways, and all are ended.
  virtual void exchange(int64_t step, llvm::ArrayRef<Message> sends,
                        llvm::ArrayRef<Message> receives) {}

  /// Waits for every rank to call this, and returns what each gave. If one
  /// calls `announceFailure` instead, the error has its message.
  llvm::Expected<std::vector<std::string>> share(llvm::StringRef mine = {});
  /// Sends nothing if the failure is one that `share` has told all of.
  void announceFailure(llvm::StringRef message);

  int64_t rank = 0, size = 1;
  /// Whether `mpirun` started it, which makes any output look like a terminal.
  bool isLaunched = false;
  /// How a user gets more replicas.
  llvm::StringRef advice = "only rp-run and rp-sweep run several";

private:
  llvm::Expected<std::vector<std::string>> share(llvm::StringRef mine,
                                                 bool isFailure);

  bool failureIsKnown = false;
};

} // namespace rp

#endif // RP_RUNTIME_DISTRIBUTED_WORLD_H
