#include "binding/completion.h"

#include <memory>
#include <mutex>
#include <utility>

namespace md::binding {
namespace {

// Node destroys a thread-safe function when its environment ends, whoever still holds it.
struct Channel {
  std::mutex mutex;
  napi_threadsafe_function function = nullptr;
};

// The end that belongs to the JavaScript thread.
struct Receiver {
  std::shared_ptr<Channel> channel;
  std::shared_ptr<Runtime> runtime;
};

class Sender {
 public:
  explicit Sender(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
  ~Sender() { close(false); }
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;

  void close(bool signal) {
    const std::lock_guard lock(channel_->mutex);
    napi_threadsafe_function function = std::exchange(channel_->function, nullptr);
    if (function == nullptr) return;
    // A call that finds the function closing has already released it.
    if (signal &&
        napi_call_threadsafe_function(function, nullptr, napi_tsfn_nonblocking) == napi_closing) {
      return;
    }
    napi_release_threadsafe_function(function, napi_tsfn_release);
  }

 private:
  std::shared_ptr<Channel> channel_;
};

void deliver(napi_env env, napi_value callback, void* context, void* /*data*/) {
  if (env == nullptr) return;  // The environment is ending.
  static_cast<Receiver*>(context)->runtime->collectJobs();

  napi_value receiver = nullptr;
  napi_get_undefined(env, &receiver);
  if (napi_call_function(env, receiver, callback, 0, nullptr, nullptr) == napi_ok) return;

  // Node would only print a warning. A callback that throws is an uncaught exception.
  bool isPending = false;
  napi_value error = nullptr;
  napi_is_exception_pending(env, &isPending);
  if (isPending && napi_get_and_clear_last_exception(env, &error) == napi_ok) {
    napi_fatal_exception(env, error);
  }
}

void finalize(napi_env /*env*/, void* data, void* /*hint*/) {
  const std::unique_ptr<Receiver> receiver(static_cast<Receiver*>(data));
  const std::lock_guard lock(receiver->channel->mutex);
  receiver->channel->function = nullptr;
}

}  // namespace

Runtime::Done makeCompletion(Napi::Function callback, std::shared_ptr<Runtime> runtime) {
  const Napi::Env env = callback.Env();
  const auto channel = std::make_shared<Channel>();
  const auto sender = std::make_shared<Sender>(channel);
  const Napi::String name = Napi::String::New(env, "module-device");

  auto* receiver = new Receiver{channel, std::move(runtime)};
  const napi_status status =
      napi_create_threadsafe_function(env, callback, nullptr, name, 0, 1, receiver, finalize,
                                      receiver, deliver, &channel->function);
  if (status != napi_ok) {
    delete receiver;
    throw Napi::Error::New(env);
  }
  return [sender] { sender->close(true); };
}

}  // namespace md::binding
