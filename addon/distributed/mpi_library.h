// An MPI library that is opened at run time, in any of three ABIs: MPI 5's standard one, MPICH's
// and Open MPI's. Building needs no mpi.h.
#pragma once

#include <memory>
#include <string>

#include "distributed/collective.h"

namespace md::distributed {

// Every call is on MPI_COMM_WORLD, and throws CommunicationError. One thread calls at a time.
class MpiLibrary {
 public:
  // Throws platform::LibraryError.
  static std::unique_ptr<MpiLibrary> open(const std::string& name);

  virtual ~MpiLibrary() = default;

  // The first line of the library's account of itself. It needs no `initialize`.
  virtual std::string version() = 0;

  // These two block until every rank has called them, and must be called on one thread.
  virtual Place initialize() = 0;
  virtual void finalize() = 0;

  // Each works in place. Call `isDone` until it is true before starting another.
  virtual void startSum(void* data, int count, DType dtype) = 0;
  virtual void startMax(void* data, int count, DType dtype) = 0;
  virtual void startBroadcast(void* data, int bytes, int root) = 0;
  virtual void startAllGather(void* data, int bytesPerRank) = 0;
  virtual bool isDone() = 0;

  // Has the launcher end every rank.
  virtual void abort(int status) noexcept = 0;
};

}  // namespace md::distributed
