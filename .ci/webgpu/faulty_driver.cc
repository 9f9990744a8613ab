// A Vulkan driver for tests. It forwards to another, FAULTY_DRIVER_TARGET, and fails on demand, so
// that Dawn meets a full or lost device as it would on hardware.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vulkan/vk_icd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>

namespace {

// The file FAULTY_DRIVER_CONTROLS, which the test reads and writes while the driver runs. See
// __tests__/programs/faulty-driver.js.
struct Controls {
  std::atomic<int64_t> memoryLimit;       // 0 is no limit.
  std::atomic<int64_t> losingSubmission;  // The device is lost when `submissions` reaches this.
  std::atomic<int64_t> posesAsHardware;
  std::atomic<int64_t> allocatedBytes;
  std::atomic<int64_t> submissions;
};

const char* requiredVariable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) std::abort();
  return value;
}

Controls& controls() {
  static Controls* const mapped = [] {
    const int file = open(requiredVariable("FAULTY_DRIVER_CONTROLS"), O_RDWR);
    void* memory = mmap(nullptr, sizeof(Controls), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) std::abort();
    close(file);
    return static_cast<Controls*>(memory);
  }();
  return *mapped;
}

template <typename Function>
Function targetFunction(const char* name) {
  static void* const library = dlopen(requiredVariable("FAULTY_DRIVER_TARGET"), RTLD_NOW);
  if (library == nullptr) std::abort();
  return reinterpret_cast<Function>(dlsym(library, name));
}

struct {
  PFN_vkGetDeviceProcAddr getDeviceProcAddr;
  PFN_vkGetPhysicalDeviceProperties getProperties;
  PFN_vkAllocateMemory allocateMemory;
  PFN_vkFreeMemory freeMemory;
  PFN_vkQueueSubmit queueSubmit;
} target;

std::mutex sizesMutex;
std::map<VkDeviceMemory, int64_t> sizes;

void getProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  target.getProperties(device, properties);
  if (controls().posesAsHardware != 0)
    properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

VkResult allocateMemory(VkDevice device, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const std::lock_guard lock(sizesMutex);
  const auto size = static_cast<int64_t>(info->allocationSize);
  const int64_t limit = controls().memoryLimit;
  if (limit != 0 && controls().allocatedBytes + size > limit) return VK_ERROR_OUT_OF_DEVICE_MEMORY;

  const VkResult result = target.allocateMemory(device, info, callbacks, memory);
  if (result != VK_SUCCESS) return result;
  sizes[*memory] = size;
  controls().allocatedBytes += size;
  return result;
}

void freeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* callbacks) {
  const std::lock_guard lock(sizesMutex);
  controls().allocatedBytes -= sizes[memory];
  sizes.erase(memory);
  target.freeMemory(device, memory, callbacks);
}

VkResult queueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo* submits, VkFence fence) {
  const int64_t number = ++controls().submissions;
  const int64_t losing = controls().losingSubmission;
  if (losing != 0 && number >= losing) return VK_ERROR_DEVICE_LOST;
  return target.queueSubmit(queue, count, submits, fence);
}

template <typename Function>
PFN_vkVoidFunction replace(PFN_vkVoidFunction found, Function& original, Function replacement) {
  original = reinterpret_cast<Function>(found);
  return reinterpret_cast<PFN_vkVoidFunction>(replacement);
}

PFN_vkVoidFunction getDeviceProcAddr(VkDevice device, const char* name);

PFN_vkVoidFunction intercept(std::string_view name, PFN_vkVoidFunction found) {
  if (found == nullptr) return nullptr;
  if (name == "vkGetDeviceProcAddr") {
    return replace(found, target.getDeviceProcAddr, getDeviceProcAddr);
  }
  if (name == "vkGetPhysicalDeviceProperties") {
    return replace(found, target.getProperties, getProperties);
  }
  if (name == "vkAllocateMemory") return replace(found, target.allocateMemory, allocateMemory);
  if (name == "vkFreeMemory") return replace(found, target.freeMemory, freeMemory);
  if (name == "vkQueueSubmit") return replace(found, target.queueSubmit, queueSubmit);
  return found;
}

PFN_vkVoidFunction getDeviceProcAddr(VkDevice device, const char* name) {
  return intercept(name, target.getDeviceProcAddr(device, name));
}

}  // namespace

// The loader's interface to a driver. vk_icd.h declares them.
VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* pVersion) {
  return targetFunction<PFN_vk_icdNegotiateLoaderICDInterfaceVersion>(__func__)(pVersion);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char* pName) {
  return intercept(pName, targetFunction<PFN_vk_icdGetInstanceProcAddr>(__func__)(instance, pName));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char* pName) {
  return targetFunction<PFN_vk_icdGetPhysicalDeviceProcAddr>(__func__)(instance, pName);
}
