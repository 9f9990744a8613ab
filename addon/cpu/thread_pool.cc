// One pool serves the process. Each thread starts on a share of its own, so that from one launch to
// the next it meets the data that is in its cache, and then takes tasks from the others' shares.
// The launching thread works too, and waits only for tasks that were begun, so a worker that is
// asleep or has lost its core holds nothing up.
#include "cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <system_error>
#include <thread>
#include <utility>

#include "cpu/cpu.h"
#include "platform/cores.h"
#include "platform/library.h"

namespace md::cpu {
namespace {

constexpr int kMaxThreads = 256;
constexpr int64_t kTasksPerThread = 8;
constexpr size_t kCacheLine = 64;

// Waking a thread takes longer than most launches, so one waits this long before it sleeps. After
// the first moments it offers its core to any thread that has none.
constexpr std::chrono::microseconds kSpinTime{300};
constexpr std::chrono::microseconds kSelfishTime{30};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Lets threads wait for a condition on atomics, at no cost to the notifier while they only spin.
class Signal {
 public:
  template <typename Condition>
  void await(const Condition& holds) {
    if (holds() || spinUntil(holds)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    woken_.wait(lock, holds);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    // A thread that has counted itself holds the lock until it is ready to be woken.
    { const std::lock_guard lock(mutex_); }
    woken_.notify_all();
  }

 private:
  template <typename Condition>
  static bool spinUntil(const Condition& holds) {
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      for (int i = 0; i < 32; ++i) {
        if (holds()) return true;
        relax();
      }
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited > kSpinTime) return false;
      if (waited > kSelfishTime) std::this_thread::yield();
    }
  }

  std::mutex mutex_;
  std::condition_variable woken_;
  std::atomic<int> sleepers_{0};
};

// A run of task numbers. Its owner takes them from the front, and other threads from the back.
class alignas(kCacheLine) Share {
 public:
  void assign(int64_t begin, int64_t end) {
    tasks_.store({static_cast<int32_t>(begin), static_cast<int32_t>(end)},
                 std::memory_order_release);
  }

  // Returns -1 when none is left.
  int take(bool fromFront) {
    Tasks tasks = tasks_.load();
    while (tasks.begin < tasks.end) {
      Tasks rest = tasks;
      const int task = fromFront ? rest.begin++ : --rest.end;
      if (tasks_.compare_exchange_weak(tasks, rest)) return task;
    }
    return -1;
  }

 private:
  struct alignas(8) Tasks {
    int32_t begin;
    int32_t end;
  };

  std::atomic<Tasks> tasks_{Tasks{0, 0}};
};

class Pool {
 public:
  int threads() const { return threads_; }

  void setThreads(int count) {
    threads_ = std::min(count, kMaxThreads);
    resized_.notify();
  }

  void run(int64_t count, int64_t grain, RangeBody body, const void* context) {
    const int threads = threads_;
    // While another JavaScript thread has the pool, the cores are busy anyway.
    std::unique_lock turn(turn_, std::defer_lock);
    if (threads == 1 || !turn.try_lock()) {
      body(context, 0, count);
      return;
    }
    startWorkers(threads - 1);

    const int64_t taskSize = roundUp(divideUp(count, threads * kTasksPerThread), grain);
    const int64_t tasks = divideUp(count, taskSize);
    const int shares = static_cast<int>(std::min<int64_t>(threads, tasks));
    job_ = {body, context, count, taskSize};
    // Assigning a share publishes the job and this count. No store here waits for the one before,
    // so their cache lines can all come from the other cores at once.
    unfinished_.store(tasks, std::memory_order_relaxed);
    for (int i = 0; i < shares; ++i) {
      shares_[i].assign(tasks * i / shares, tasks * (i + 1) / shares);
    }
    shareCount_.store(shares, std::memory_order_release);
    ++generation_;
    posted_.notify();

    help(0);
    finished_.await([this] { return unfinished_ == 0; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  struct Job {
    RangeBody body;
    const void* context;
    int64_t count;
    int64_t taskSize;
  };

  void startWorkers(int count) {
    for (; workers_ < count; ++workers_) {
      if (workers_ == 0) platform::keepAddonLoaded();
      try {
        std::thread(&Pool::serve, this, workers_ + 1).detach();
      } catch (const std::system_error&) {
        threads_ = workers_ + 1;  // The system allows no more. The others will take their shares.
        return;
      }
    }
  }

  [[noreturn]] void serve(int self) {
    uint64_t seen = 0;
    while (true) {
      resized_.await([&] { return self < threads_; });
      posted_.await([&] { return generation_ != seen; });
      seen = generation_;
      help(self);
    }
  }

  // A latecomer may take a task of the next job, which is sound: it reads the job only after that.
  void help(int self) {
    const int shares = shareCount_;
    if (self >= shares) return;
    int64_t done = 0;
    for (int i = 0; i < shares; ++i) {
      Share& share = shares_[(self + i) % shares];
      for (int task = share.take(i == 0); task >= 0; task = share.take(i == 0)) {
        runTask(task);
        ++done;
      }
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
  }

  void runTask(int task) {
    const int64_t begin = task * job_.taskSize;
    try {
      job_.body(job_.context, begin, std::min(begin + job_.taskSize, job_.count));
    } catch (...) {
      const std::lock_guard lock(failureMutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  Share shares_[kMaxThreads];

  // What waiting workers read, and what a waiting launcher reads, are on separate cache lines.
  alignas(kCacheLine) std::atomic<uint64_t> generation_{0};
  std::atomic<int> shareCount_{0};
  Job job_{};
  alignas(kCacheLine) std::atomic<int64_t> unfinished_{0};

  alignas(kCacheLine) std::atomic<int> threads_{std::min(platform::usableCores(), kMaxThreads)};
  Signal posted_;
  Signal finished_;
  Signal resized_;
  std::mutex turn_;
  int workers_ = 0;
  std::mutex failureMutex_;
  std::exception_ptr failure_;
};

// Never destroyed, since its threads are still waiting when the process exits.
Pool& pool() {
  static Pool* const instance = new Pool;
  return *instance;
}

}  // namespace

void shareRange(int64_t count, int64_t grain, RangeBody body, const void* context) {
  pool().run(count, grain, body, context);
}

int threadCount() {
  return pool().threads();
}

void setThreadCount(int count) {
  if (count < 1) throw std::invalid_argument("The number of threads must be at least 1");
  pool().setThreads(count);
}

}  // namespace md::cpu
