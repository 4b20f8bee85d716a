// The processes that run a program together.

#include "rp/Runtime/Distributed/World.h"

using namespace llvm;

namespace rp {

World &World::alone() {
  static World world;
  return world;
}

Expected<std::vector<std::string>> World::share(StringRef mine,
                                                bool isFailure) {
  struct Header {
    int64_t bytes, isFailure;
  };
  std::vector<Header> headers(size);
  std::vector<std::string> all(size);
  headers[rank] = {std::ssize(mine), isFailure};
  all[rank] = mine;
  auto allToAll = [&](function_ref<Message(int64_t)> partOf) {
    SmallVector<Message> sends, receives;
    for (int64_t peer = 0; peer < size; ++peer)
      if (peer != rank) {
        sends.emplace_back(partOf(rank)).peer = peer;
        receives.push_back(partOf(peer));
      }
    exchange(/*step=*/0, sends, receives);
  };
  allToAll([&](int64_t owner) {
    return Message{owner, reinterpret_cast<char *>(&headers[owner]),
                   sizeof(Header)};
  });
  allToAll([&](int64_t owner) {
    all[owner].resize(headers[owner].bytes);
    return Message{owner, all[owner].data(), headers[owner].bytes};
  });

  for (int64_t owner = 0; owner < size; ++owner)
    if (headers[owner].isFailure) {
      failureIsKnown = true;
      return createStringError("rank " + Twine(owner) +
                               " failed: " + all[owner]);
    }
  return all;
}

Expected<std::vector<std::string>> World::share(StringRef mine) {
  return share(mine, /*isFailure=*/false);
}

void World::announceFailure(StringRef message) {
  if (!failureIsKnown)
    consumeError(share(message, /*isFailure=*/true).takeError());
  // The ranks are in step again, and may go on to other work.
  failureIsKnown = false;
}

} // namespace rp
