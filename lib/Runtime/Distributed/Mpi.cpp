// Ranks that MPI connects.

#include "Mpi.h"

#include "llvm/Support/WithColor.h"

#include <mpi.h>

using namespace llvm;

namespace rp {
namespace {

/// MPI counts bytes in an int, and guarantees only `tagCount` tags.
constexpr int64_t maxPiece = 1 << 30, tagCount = 1 << 15;

class MpiWorld : public World {
public:
  MpiWorld() {
    int provided = 0, myRank = 0, ranks = 0;
    // A host program may use MPI too, so rp uses a communicator of its own.
    MPI_Initialized(&isHosted);
    if (!isHosted)
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_dup(MPI_COMM_WORLD, &everyone);
    MPI_Comm_set_errhandler(everyone, MPI_ERRORS_RETURN);
    MPI_Comm_rank(everyone, &myRank);
    MPI_Comm_size(everyone, &ranks);
    rank = myRank;
    size = ranks;
    isLaunched = true;
  }
  ~MpiWorld() override {
    if (!isHosted)
      MPI_Finalize();
  }

  void exchange(int64_t step, ArrayRef<Message> sends,
                ArrayRef<Message> receives) override {
    auto tag = static_cast<int>(step % tagCount);
    SmallVector<MPI_Request> requests;
    auto forEachPiece = [](ArrayRef<Message> messages, auto start) {
      for (const Message &message : messages)
        for (int64_t done = 0; done < message.bytes; done += maxPiece)
          start(message.data + done,
                static_cast<int>(std::min(message.bytes - done, maxPiece)),
                static_cast<int>(message.peer));
    };
    forEachPiece(sends, [&](auto *data, int bytes, int peer) {
      require(MPI_Isend(data, bytes, MPI_BYTE, peer, tag, everyone,
                        &requests.emplace_back()));
    });
    // Probe for any tag, so that a peer at another step causes an error and not
    // a hang. Its message is not received, because Open MPI writes a message
    // that is too long past the end of the buffer.
    forEachPiece(receives, [&](auto *data, int bytes, int peer) {
      MPI_Message next = MPI_MESSAGE_NULL;
      MPI_Status status;
      int length = 0;
      require(MPI_Mprobe(peer, MPI_ANY_TAG, everyone, &next, &status));
      require(MPI_Get_count(&status, MPI_BYTE, &length));
      if (status.MPI_TAG != tag || length > bytes)
        abort("rank " + Twine(peer) +
              " is at a different collective or has finished; the members of a "
              "group must run the same "
              "collectives in the same order");
      require(
          MPI_Imrecv(data, bytes, MPI_BYTE, &next, &requests.emplace_back()));
    });
    for (MPI_Request &request : requests)
      require(MPI_Wait(&request, MPI_STATUS_IGNORE));
  }

private:
  void abort(const Twine &message) const {
    WithColor::error() << "rank " << rank << ": " << message << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

  void require(int code) const {
    if (code == MPI_SUCCESS)
      return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    abort(StringRef(text.data(), length));
  }

  int isHosted = 0;
  MPI_Comm everyone = MPI_COMM_NULL;
};

} // namespace

std::unique_ptr<World> createMpiWorld() { return std::make_unique<MpiWorld>(); }

} // namespace rp
