// What the simulator's test programs share. They use NVIDIA's cuda.h, as any client would.
#pragma once

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "simulator/control.h"

inline std::string detailOf(CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  return std::string(name) + ": " + text;
}

inline void expect(bool condition, const std::string& otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

inline void ok(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(detailOf(result));
}

inline std::string readFile(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Two GPUs of their own, with the first one's context current.
class Machine {
 public:
  static constexpr uint64_t kMemory = 16 << 20;

  explicit Machine(bool peerAccess = true) {
    const uint64_t memory[] = {kMemory, kMemory};
    number = simCreateMachine(memory, 2, peerAccess);
    ok(cuInit(0));
    for (int index = 0; index < 2; ++index) {
      ok(cuDeviceGet(&devices[index], index));
      ok(cuDevicePrimaryCtxRetain(&contexts[index], devices[index]));
    }
    ok(cuCtxSetCurrent(contexts[0]));
  }

  ~Machine() {
    cuCtxSetCurrent(nullptr);
    for (const CUdevice device : devices) {
      cuDevicePrimaryCtxRelease(device);
    }
    simDestroyMachine(number);
  }

  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;

  int number;
  CUdevice devices[2] = {};
  CUcontext contexts[2] = {};
};

inline CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address = 0;
  ok(cuMemAlloc(&address, bytes));
  return address;
}

template <class T>
CUdeviceptr upload(const std::vector<T>& values) {
  const CUdeviceptr address = allocate(values.size() * sizeof(T));
  ok(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
  ok(cuCtxSynchronize());
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, size_t count) {
  std::vector<T> values(count);
  ok(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
  return values;
}

inline CUmodule loadModule(const std::string& ptx) {
  CUmodule module = nullptr;
  ok(cuModuleLoadData(&module, ptx.c_str()));
  return module;
}

struct Geometry {
  unsigned blocks;
  unsigned threads;
  unsigned sharedBytes = 0;
};

// Launches a kernel and waits for it.
template <class... Arguments>
CUresult run(CUmodule module, const char* name, Geometry geometry, Arguments... arguments) {
  CUfunction function = nullptr;
  ok(cuModuleGetFunction(&function, module, name));
  void* parameters[] = {&arguments..., nullptr};
  const CUresult launched = cuLaunchKernel(function, geometry.blocks, 1, 1, geometry.threads, 1, 1,
                                           geometry.sharedBytes, nullptr, parameters, nullptr);
  return launched == CUDA_SUCCESS ? cuCtxSynchronize() : launched;
}

// Counts tests, and prints the ones that throw.
class Report {
 public:
  template <class Test>
  void check(const char* name, const Test& test) {
    ++count_;
    try {
      test();
    } catch (const std::exception& error) {
      ++failures_;
      std::printf("FAILED %s: %s\n", name, error.what());
    }
  }

  int finish(const char* subject) const {
    std::printf("%s: %d of %d passed\n", subject, count_ - failures_, count_);
    return failures_ == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  int count_ = 0;
  int failures_ = 0;
};
