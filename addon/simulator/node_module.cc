// control.h for JavaScript: the same library is also a Node-API module. src/native/simulator.ts
// describes what it exports.

// Weak, so that a program other than Node can load the library too. On Windows they are looked up
// at load time, to the same effect.
#ifndef _WIN32
#define NAPI_EXTERN __attribute__((weak, visibility("default")))
#endif
#include <node_api.h>

#include <array>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "simulator/control.h"
#include "simulator/machine/card.h"

namespace {

constexpr uint32_t kMaxDevices = 1024;

// An argument of the wrong type reads as 0, which is harmless to every call.
class Arguments {
 public:
  Arguments(napi_env env, napi_callback_info info) : env_(env) {
    size_t count = values_.size();
    napi_get_cb_info(env, info, &count, values_.data(), nullptr, nullptr);
  }

  int integer(size_t position) const { return static_cast<int>(read(values_[position])); }
  uint64_t count(size_t position) const { return read(values_[position]); }

  std::vector<uint64_t> counts(size_t position) const {
    uint32_t length = 0;
    napi_get_array_length(env_, values_[position], &length);
    std::vector<uint64_t> result;
    for (uint32_t index = 0; index < length && index < kMaxDevices; ++index) {
      napi_value element = nullptr;
      napi_get_element(env_, values_[position], index, &element);
      result.push_back(read(element));
    }
    return result;
  }

  // Empty if it is not a string.
  std::string name(size_t position) const {
    char text[64] = "";
    napi_get_value_string_utf8(env_, values_[position], text, sizeof text, nullptr);
    return text;
  }

  bool flag(size_t position, bool otherwise) const {
    bool result = otherwise;
    napi_get_value_bool(env_, values_[position], &result);
    return result;
  }

 private:
  uint64_t read(napi_value value) const {
    int64_t result = 0;
    napi_get_value_int64(env_, value, &result);
    return result < 0 ? 0 : result;
  }

  napi_env env_;
  std::array<napi_value, 4> values_{};
};

napi_value number(napi_env env, uint64_t value) {
  napi_value result = nullptr;
  napi_create_double(env, static_cast<double>(value), &result);
  return result;
}

napi_value record(napi_env env, std::initializer_list<std::pair<const char*, uint64_t>> fields) {
  napi_value result = nullptr;
  napi_create_object(env, &result);
  for (const auto& [name, value] : fields) {
    napi_set_named_property(env, result, name, number(env, value));
  }
  return result;
}

template <class Items, class Convert>
napi_value array(napi_env env, const Items& items, const Convert& convert) {
  napi_value result = nullptr;
  napi_create_array_with_length(env, items.size(), &result);
  for (uint32_t index = 0; index < items.size(); ++index) {
    napi_set_element(env, result, index, convert(env, items[index]));
  }
  return result;
}

void setText(napi_env env, napi_value object, const char* key, const char* text) {
  napi_value value = nullptr;
  napi_create_string_utf8(env, text, NAPI_AUTO_LENGTH, &value);
  napi_set_named_property(env, object, key, value);
}

napi_value describeCard(napi_env env, const sim::Card& card) {
  napi_value result = record(env, {{"memory", card.memory}});
  setText(env, result, "name", card.name);
  napi_value integrated = nullptr;
  napi_get_boolean(env, card.integrated, &integrated);
  napi_set_named_property(env, result, "integrated", integrated);
  return result;
}

napi_value describeLaunch(napi_env env, const SimLaunch& launch) {
  napi_value result = record(env, {{"sharedBytes", launch.dynamicSharedBytes}});
  setText(env, result, "kernel", launch.kernel.c_str());
  napi_set_named_property(env, result, "grid", array(env, launch.grid, number));
  napi_set_named_property(env, result, "block", array(env, launch.block, number));
  return result;
}

napi_value describeCalls(napi_env env, const SimThreadCalls& calls) {
  return record(env, {{"initializations", calls.initializations},
                      {"contextCreations", calls.contextCreations},
                      {"contextSets", calls.contextSets},
                      {"moduleLoads", calls.moduleLoads},
                      {"allocations", calls.allocations},
                      {"pins", calls.pins},
                      {"pageableCopies", calls.pageableCopies},
                      {"blockingWaits", calls.blockingWaits},
                      {"spinningWaits", calls.spinningWaits}});
}

napi_value cards(napi_env env, napi_callback_info) {
  return array(env, sim::kCards, describeCard);
}

void* cleanupToken(int machine) {
  return reinterpret_cast<void*>(static_cast<intptr_t>(machine));
}

void destroyAtExit(void* token) {
  simDestroyMachine(static_cast<int>(reinterpret_cast<intptr_t>(token)));
}

napi_value createMachine(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  const std::vector<uint64_t> memory = arguments.counts(0);
  const std::string card = arguments.name(2);
  const int machine =
      simCreateMachine(memory.data(), static_cast<int>(memory.size()), arguments.flag(1, true),
                       card.empty() ? nullptr : card.c_str(), arguments.flag(3, true));
  if (machine < 0) {
    napi_throw_range_error(env, nullptr, ("The simulator has no card named " + card).c_str());
    return nullptr;
  }
  // For a worker that ends without disposing of it.
  napi_add_env_cleanup_hook(env, destroyAtExit, cleanupToken(machine));
  return number(env, machine);
}

napi_value destroyMachine(napi_env env, napi_callback_info info) {
  const int machine = Arguments(env, info).integer(0);
  napi_remove_env_cleanup_hook(env, destroyAtExit, cleanupToken(machine));
  simDestroyMachine(machine);
  return nullptr;
}

napi_value selectMachine(napi_env env, napi_callback_info info) {
  napi_value exists = nullptr;
  napi_get_boolean(env, simSelectMachine(Arguments(env, info).integer(0)), &exists);
  return exists;
}

napi_value stats(napi_env env, napi_callback_info info) {
  SimStats counts;
  simReadStats(Arguments(env, info).integer(0), &counts);
  return record(env, {{"uploads", counts.uploads},
                      {"downloads", counts.downloads},
                      {"peerCopies", counts.peerCopies},
                      {"bytesUploaded", counts.bytesUploaded},
                      {"bytesDownloaded", counts.bytesDownloaded},
                      {"launches", counts.launches},
                      {"synchronizations", counts.synchronizations}});
}

napi_value resources(napi_env env, napi_callback_info info) {
  SimResources counts;
  simReadResources(Arguments(env, info).integer(0), &counts);
  return record(env, {{"contexts", counts.contexts},
                      {"allocations", counts.allocations},
                      {"allocatedBytes", counts.allocatedBytes},
                      {"pinnedAllocations", counts.pinnedAllocations},
                      {"pinnedBytes", counts.pinnedBytes},
                      {"streams", counts.streams},
                      {"events", counts.events},
                      {"modules", counts.modules}});
}

napi_value activity(napi_env env, napi_callback_info info) {
  SimActivity counts;
  simReadActivity(Arguments(env, info).integer(0), &counts);
  napi_value result = record(env, {{"peakPinnedBytes", counts.peakPinnedBytes}});
  napi_set_named_property(env, result, "thisThread", describeCalls(env, counts.thisThread));
  napi_set_named_property(env, result, "otherThreads", describeCalls(env, counts.otherThreads));
  return result;
}

napi_value startLaunchLog(napi_env env, napi_callback_info info) {
  simStartLaunchLog(Arguments(env, info).integer(0));
  return nullptr;
}

napi_value finishLaunchLog(napi_env env, napi_callback_info info) {
  std::vector<SimLaunch> launches;
  simFinishLaunchLog(Arguments(env, info).integer(0), &launches);
  return array(env, launches, describeLaunch);
}

napi_value setPageCache(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  simSetPageCache(arguments.integer(0), arguments.count(1));
  return nullptr;
}

napi_value startFailing(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  const auto call = static_cast<SimCall>(arguments.integer(1));
  return number(env, simStartFailing(arguments.integer(0), call, arguments.count(2)));
}

napi_value stopFailing(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  simStopFailing(arguments.integer(0), arguments.integer(1));
  return nullptr;
}

napi_value requireHeadroom(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  simRequireHeadroom(arguments.integer(0), arguments.count(1));
  return nullptr;
}

napi_value loseContext(napi_env env, napi_callback_info info) {
  const Arguments arguments(env, info);
  simLoseContext(arguments.integer(0), arguments.integer(1));
  return nullptr;
}

}  // namespace

NAPI_MODULE_INIT() {
  const std::pair<const char*, napi_callback> functions[] = {
      {"cards", cards},
      {"createMachine", createMachine},
      {"destroyMachine", destroyMachine},
      {"selectMachine", selectMachine},
      {"stats", stats},
      {"resources", resources},
      {"activity", activity},
      {"startLaunchLog", startLaunchLog},
      {"finishLaunchLog", finishLaunchLog},
      {"setPageCache", setPageCache},
      {"startFailing", startFailing},
      {"stopFailing", stopFailing},
      {"requireHeadroom", requireHeadroom},
      {"loseContext", loseContext},
  };
  for (const auto& [name, callback] : functions) {
    napi_value function = nullptr;
    napi_create_function(env, name, NAPI_AUTO_LENGTH, callback, nullptr, &function);
    napi_set_named_property(env, exports, name, function);
  }
  return exports;
}
