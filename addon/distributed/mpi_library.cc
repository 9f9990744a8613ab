#include "distributed/mpi_library.h"

#include <array>
#include <cstdint>

#include "platform/library.h"

namespace md::distributed {
namespace {

using platform::Library;

// The longest text in any of the three ABIs.
using Text = std::array<char, 8192>;

// What differs between the ABIs. Every kind of handle is an int in MPICH's, and otherwise a
// pointer.
template <typename Handle>
struct Constants {
  Handle world;
  Handle errorsReturn;
  Handle sum;
  Handle max;
  Handle byte;
  Handle float32;
  Handle float64;
  Handle int32;
  Handle int64;
  intptr_t inPlace;
  intptr_t statusIgnore;
  int threadSerialized;
};

template <typename Pointer>
Pointer find(const Library& library, const char* name) {
  Pointer found = nullptr;
  if (library.find(name, found)) return found;
  throw platform::LibraryError(std::string("it is not an MPI 3 library, as it lacks ") + name);
}

Constants<int> mpichConstants() {
  Constants<int> constants{};
  constants.world = 0x44000000;
  constants.errorsReturn = 0x54000001;
  constants.sum = 0x58000003;
  constants.max = 0x58000001;
  constants.byte = 0x4c00010d;
  constants.float32 = 0x4c00040a;
  constants.float64 = 0x4c00080b;
  // MPI_INT and MPI_LONG_LONG. Microsoft MPI takes MPICH's MPI_INT32_T and MPI_INT64_T as unsigned.
  constants.int32 = 0x4c000405;
  constants.int64 = 0x4c000809;
  constants.inPlace = -1;
  constants.statusIgnore = 1;
  constants.threadSerialized = 2;
  return constants;
}

Constants<void*> standardConstants() {
  const auto handle = [](intptr_t value) { return reinterpret_cast<void*>(value); };
  Constants<void*> constants{};
  constants.world = handle(0x101);
  constants.errorsReturn = handle(0x143);
  constants.sum = handle(0x21);
  constants.max = handle(0x23);
  constants.byte = handle(0x247);
  constants.float32 = handle(0x210);
  constants.float64 = handle(0x214);
  constants.int32 = handle(0x250);
  constants.int64 = handle(0x258);
  constants.inPlace = 1;
  constants.statusIgnore = 0;
  constants.threadSerialized = 2048;
  return constants;
}

// Its handles are the addresses of objects that the library exports.
Constants<void*> openMpiConstants(const Library& library) {
  const auto handle = [&](const char* name) { return find<void*>(library, name); };
  Constants<void*> constants{};
  constants.world = handle("ompi_mpi_comm_world");
  constants.errorsReturn = handle("ompi_mpi_errors_return");
  constants.sum = handle("ompi_mpi_op_sum");
  constants.max = handle("ompi_mpi_op_max");
  constants.byte = handle("ompi_mpi_byte");
  constants.float32 = handle("ompi_mpi_float");
  constants.float64 = handle("ompi_mpi_double");
  constants.int32 = handle("ompi_mpi_int32_t");
  constants.int64 = handle("ompi_mpi_int64_t");
  constants.inPlace = 1;
  constants.statusIgnore = 0;
  constants.threadSerialized = 2;
  return constants;
}

#define MD_MPI_FUNCTIONS(X)                                                        \
  X(MPI_Get_library_version, char*, int*)                                          \
  X(MPI_Error_string, int, char*, int*)                                            \
  X(MPI_Init_thread, int*, char***, int, int*)                                     \
  X(MPI_Finalize, void)                                                            \
  X(MPI_Abort, Handle, int)                                                        \
  X(MPI_Comm_set_errhandler, Handle, Handle)                                       \
  X(MPI_Comm_rank, Handle, int*)                                                   \
  X(MPI_Comm_size, Handle, int*)                                                   \
  X(MPI_Iallreduce, const void*, void*, int, Handle, Handle, Handle, Handle*)      \
  X(MPI_Ibcast, void*, int, Handle, int, Handle, Handle*)                          \
  X(MPI_Iallgather, const void*, int, Handle, void*, int, Handle, Handle, Handle*) \
  X(MPI_Test, Handle*, int*, void*)

#define MD_MPI_CALL(name, ...) check(#name, name(__VA_ARGS__))

template <typename Handle>
class Mpi final : public MpiLibrary {
 public:
  Mpi(const Library& library, const Constants<Handle>& constants) : constants_(constants) {
#define MD_FIND_FUNCTION(name, ...) name = find<decltype(name)>(library, #name);
    MD_MPI_FUNCTIONS(MD_FIND_FUNCTION)
#undef MD_FIND_FUNCTION
  }

  std::string version() override {
    Text text{};
    int length = 0;
    MD_MPI_CALL(MPI_Get_library_version, text.data(), &length);
    const std::string whole = text.data();
    return whole.substr(0, whole.find_first_of(",\n"));
  }

  Place initialize() override {
    int threading = 0;
    MD_MPI_CALL(MPI_Init_thread, nullptr, nullptr, constants_.threadSerialized, &threading);
    MD_MPI_CALL(MPI_Comm_set_errhandler, constants_.world, constants_.errorsReturn);
    Place place;
    MD_MPI_CALL(MPI_Comm_rank, constants_.world, &place.rank);
    MD_MPI_CALL(MPI_Comm_size, constants_.world, &place.size);
    return place;
  }

  void finalize() override {
    // The library can no longer explain a result.
    if (MPI_Finalize() != 0) throw CommunicationError("MPI_Finalize failed");
  }

  void startSum(void* data, int count, DType dtype) override {
    startAllReduce(data, count, dtype, constants_.sum);
  }

  void startMax(void* data, int count, DType dtype) override {
    startAllReduce(data, count, dtype, constants_.max);
  }

  void startBroadcast(void* data, int bytes, int root) override {
    MD_MPI_CALL(MPI_Ibcast, data, bytes, constants_.byte, root, constants_.world, &request_);
  }

  void startAllGather(void* data, int bytesPerRank) override {
    MD_MPI_CALL(MPI_Iallgather, inPlace(), 0, constants_.byte, data, bytesPerRank, constants_.byte,
                constants_.world, &request_);
  }

  bool isDone() override {
    int flag = 0;
    MD_MPI_CALL(MPI_Test, &request_, &flag, reinterpret_cast<void*>(constants_.statusIgnore));
    return flag != 0;
  }

  void abort(int status) noexcept override { MPI_Abort(constants_.world, status); }

 private:
  const void* inPlace() const { return reinterpret_cast<const void*>(constants_.inPlace); }

  Handle typeOf(DType dtype) const {
    if (dtype == DType::kFloat32) return constants_.float32;
    if (dtype == DType::kFloat64) return constants_.float64;
    return dtype == DType::kInt32 ? constants_.int32 : constants_.int64;
  }

  void startAllReduce(void* data, int count, DType dtype, Handle operation) {
    MD_MPI_CALL(MPI_Iallreduce, inPlace(), data, count, typeOf(dtype), operation, constants_.world,
                &request_);
  }

  void check(const char* call, int result) const {
    if (result == 0) return;
    Text text{};
    int length = 0;
    MPI_Error_string(result, text.data(), &length);
    throw CommunicationError(std::string(call) + " failed: " + text.data());
  }

#define MD_DECLARE_FUNCTION(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  MD_MPI_FUNCTIONS(MD_DECLARE_FUNCTION)
#undef MD_DECLARE_FUNCTION

  const Constants<Handle> constants_;
  Handle request_{};
};

// MPICH's own ABI has this function too, and gives a version of -1.
bool hasStandardAbi(const Library& library) {
  int (*getVersion)(int*, int*) = nullptr;
  int major = -1;
  int minor = -1;
  if (library.find("MPI_Abi_get_version", getVersion)) getVersion(&major, &minor);
  return major == 1;
}

}  // namespace

std::unique_ptr<MpiLibrary> MpiLibrary::open(const std::string& name) {
  const Library library(name);
  if (hasStandardAbi(library)) return std::make_unique<Mpi<void*>>(library, standardConstants());

  void* world = nullptr;
  if (library.find("ompi_mpi_comm_world", world)) {
    return std::make_unique<Mpi<void*>>(library, openMpiConstants(library));
  }
  return std::make_unique<Mpi<int>>(library, mpichConstants());
}

}  // namespace md::distributed
