// Ranks that MPI connects.

#include "Mpi.h"

#include "llvm/Support/WithColor.h"

using namespace llvm;

namespace rp {
namespace {

/// MPI counts bytes in an int, and guarantees only `tagCount` tags.
constexpr int64_t maxPiece = 1 << 30, tagCount = 1 << 15;

class MpiWorld : public World {
public:
  explicit MpiWorld(const OpenMpi &mpi) : mpi(mpi) {
    int provided = 0, myRank = 0, ranks = 0;
    // A host program may use MPI too, so rp uses a communicator of its own.
    mpi.MPI_Initialized(&isHosted);
    if (!isHosted)
      mpi.MPI_Init_thread(nullptr, nullptr, OpenMpi::threadFunneled, &provided);
    mpi.MPI_Comm_dup(mpi.world, &everyone);
    mpi.MPI_Comm_set_errhandler(everyone, mpi.errorsReturn);
    mpi.MPI_Comm_rank(everyone, &myRank);
    mpi.MPI_Comm_size(everyone, &ranks);
    rank = myRank;
    size = ranks;
    isLaunched = true;
  }
  ~MpiWorld() override {
    if (!isHosted)
      mpi.MPI_Finalize();
  }

  void exchange(int64_t step, ArrayRef<Message> sends,
                ArrayRef<Message> receives) override {
    auto tag = static_cast<int>(step % tagCount);
    SmallVector<void *> requests;
    auto forEachPiece = [](ArrayRef<Message> messages, auto start) {
      for (const Message &message : messages)
        for (int64_t done = 0; done < message.bytes; done += maxPiece)
          start(message.data + done,
                static_cast<int>(std::min(message.bytes - done, maxPiece)),
                static_cast<int>(message.peer));
    };
    forEachPiece(sends, [&](auto *data, int bytes, int peer) {
      require(mpi.MPI_Isend(data, bytes, mpi.byte, peer, tag, everyone,
                            &requests.emplace_back()));
    });
    // Probe for any tag, so that a peer at another step causes an error and not
    // a hang. Its message is not received, because Open MPI writes a message
    // that is too long past the end of the buffer.
    forEachPiece(receives, [&](auto *data, int bytes, int peer) {
      void *next = nullptr;
      MpiStatus status{};
      int length = 0;
      require(mpi.MPI_Mprobe(peer, OpenMpi::anyTag, everyone, &next, &status));
      require(mpi.MPI_Get_count(&status, mpi.byte, &length));
      if (status.tag != tag || length > bytes)
        abort("rank " + Twine(peer) +
              " is at a different collective or has finished; the members of a "
              "group must run the same collectives in the same order");
      require(mpi.MPI_Imrecv(data, bytes, mpi.byte, &next,
                             &requests.emplace_back()));
    });
    for (void *&request : requests)
      require(mpi.MPI_Wait(&request, nullptr));
  }

private:
  void abort(const Twine &message) const {
    WithColor::error() << "rank " << rank << ": " << message << '\n';
    mpi.MPI_Abort(mpi.world, 1);
  }

  void require(int code) const {
    if (code == 0)
      return;
    std::array<char, OpenMpi::maxErrorString> text{};
    int length = 0;
    mpi.MPI_Error_string(code, text.data(), &length);
    abort(StringRef(text.data(), length));
  }

  OpenMpi mpi;
  int isHosted = 0;
  void *everyone = nullptr;
};

} // namespace

std::unique_ptr<World> createMpiWorld(const OpenMpi &mpi) {
  return std::make_unique<MpiWorld>(mpi);
}

} // namespace rp
