// Attention for many queries, as in FlashAttention: only the scores of one panel of queries against
// one block of keys exist at a time, and the sums so far are rescaled whenever a maximum rises.
#include <algorithm>
#include <cmath>

#include "cpu/attention.h"
#include "cpu/scratch.h"
#include "cpu/thread_pool.h"

namespace md::cpu {
namespace {

constexpr int64_t kBlockKeys = 128;

// A block of keys is copied to dense floats once for this many queries.
constexpr int64_t kTaskQueries = 256;

// Neighbouring queries of one head. Each array has lines of `panelWidth` floats, one for each.
struct Panel {
  AttentionHead head;
  int64_t first;
  int64_t count;
  float* query;    // `size` lines, already scaled.
  float* mixed;    // `width` lines: the weighted sum of the values so far.
  float* largest;  // The largest score so far, which the weights are relative to.
  float* total;    // The sum of those weights.
};

// One thread's working memory, and its work on a run of panels that share a key head.
class PanelRunner {
 public:
  PanelRunner(const Loops& loops, const Attention& attention)
      : loops_(loops),
        attention_(attention),
        lanes_(loops.panelWidth),
        panelFloats_((attention.size + attention.width + 2) * lanes_),
        scratch_(kBlockKeys * (attention.size + attention.width + 2 * lanes_) + lanes_ +
                 kTaskQueries / lanes_ * panelFloats_),
        keys_(scratch_.data()),
        values_(keys_ + kBlockKeys * attention.size),
        scores_(values_ + kBlockKeys * attention.width),
        bias_(scores_ + kBlockKeys * lanes_),
        keep_(bias_ + kBlockKeys * lanes_),
        panels_(keep_ + lanes_) {}

  // Panels are numbered by their queries first, so that those of a run see about the same keys.
  void run(int64_t keyHead, int64_t begin, int64_t end) {
    Panel panels[kTaskQueries / kNarrowestPanel];
    const int64_t count = end - begin;
    for (int64_t i = 0; i < count; ++i)
      panels[i] = start(keyHead, begin + i, panels_ + i * panelFloats_);

    const AttentionHead& head = panels[0].head;
    const int64_t seen = keysSeenBy(panels[count - 1]);
    for (int64_t key = 0; key < seen; key += kBlockKeys) {
      const int64_t keys = std::min(kBlockKeys, seen - key);
      loops_.copyMatrix(keys_, attention_.size, head.key.from(key, 0), keys, attention_.size);
      loops_.copyMatrix(values_, attention_.width, head.value.from(key, 0), keys, attention_.width);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t visible = std::min(keys, keysSeenBy(panels[i]) - key);
        if (visible > 0) addBlock(panels[i], key, visible);
      }
    }
    for (int64_t i = 0; i < count; ++i)
      finish(panels[i]);
  }

 private:
  static constexpr int64_t kNarrowestPanel = 8;

  int64_t keysSeenBy(const Panel& panel) const {
    return attention_.keysSeenBy(panel.first + panel.count - 1);
  }

  Panel start(int64_t keyHead, int64_t number, float* memory) const {
    Panel panel;
    panel.head = attention_.head(keyHead, number % attention_.group);
    panel.first = number / attention_.group * lanes_;
    panel.count = std::min(lanes_, attention_.queries - panel.first);
    panel.query = memory;
    panel.mixed = panel.query + attention_.size * lanes_;
    panel.largest = panel.mixed + attention_.width * lanes_;
    panel.total = panel.largest + lanes_;

    std::fill_n(memory, panelFloats_, 0.0F);
    std::fill_n(panel.largest, lanes_, kLowestScore);
    const Matrix queries = panel.head.query.from(panel.first, 0).transposed();
    loops_.copyMatrix(panel.query, lanes_, queries, attention_.size, panel.count);
    const float scale = attention_.scale;
    for (float* element = panel.query; element < panel.mixed; ++element)
      *element *= scale;
    return panel;
  }

  void addBlock(const Panel& panel, int64_t firstKey, int64_t keys) {
    const int64_t size = attention_.size;
    const int64_t width = attention_.width;
    loops_.multiplyPanel(scores_, {keys_, DType::kFloat32, size, 1}, panel.query, keys, size,
                         nullptr);
    if (panel.head.bias.data != nullptr) addBias(panel, firstKey, keys);
    if (panel.head.mask.data != nullptr) hideMasked(panel, firstKey, keys);
    if (attention_.causal) hideLaterKeys(panel, firstKey, keys);
    loops_.softmaxPanel(scores_, keys, panel.largest, panel.total, keep_);
    loops_.multiplyPanel(panel.mixed, {values_, DType::kFloat32, 1, width}, scores_, width, keys,
                         keep_);
  }

  void addBias(const Panel& panel, int64_t firstKey, int64_t keys) {
    if (panel.count < lanes_) std::fill_n(bias_, keys * lanes_, 0.0F);
    const Matrix bias = panel.head.bias.from(panel.first, firstKey).transposed();
    loops_.copyMatrix(bias_, lanes_, bias, keys, panel.count);
    loops_.map[kFunctionAdd](scores_, scores_, bias_, keys * lanes_);
  }

  void hideMasked(const Panel& panel, int64_t firstKey, int64_t keys) {
    const Matrix mask = panel.head.mask.from(panel.first, firstKey);
    for (int64_t key = 0; key < keys; ++key) {
      const auto* allows = static_cast<const uint8_t*>(mask.data) + key * mask.columnStride;
      float* const line = scores_ + key * lanes_;
      // A mask for padding is the same for every query.
      if (mask.rowStride == 0) {
        if (*allows == 0) std::fill_n(line, lanes_, -INFINITY);
        continue;
      }
      for (int64_t lane = 0; lane < panel.count; ++lane) {
        const float choices[] = {-INFINITY, line[lane]};
        line[lane] = choices[allows[lane * mask.rowStride] != 0 ? 1 : 0];
      }
    }
  }

  void hideLaterKeys(const Panel& panel, int64_t firstKey, int64_t keys) {
    // The first query sees up to this key of the block, and each after it one more.
    const int64_t last = attention_.keys - attention_.queries + panel.first - firstKey;
    for (int64_t key = std::max<int64_t>(last + 1, 0); key < keys; ++key) {
      std::fill_n(scores_ + key * lanes_, key - last, -INFINITY);
    }
  }

  // The block of values is no longer needed, so it takes the rows of the result.
  void finish(const Panel& panel) {
    const int64_t width = attention_.width;
    loops_.copyMatrix(values_, width, {panel.mixed, DType::kFloat32, 1, lanes_}, panel.count,
                      width);
    for (int64_t lane = 0; lane < panel.count; ++lane) {
      panel.head.finish(panel.first + lane, values_ + lane * width, width, panel.total[lane]);
    }
  }

  const Loops& loops_;
  const Attention& attention_;
  const int64_t lanes_;
  const int64_t panelFloats_;
  const Scratch scratch_;
  float* const keys_;
  float* const values_;
  float* const scores_;
  float* const bias_;
  float* const keep_;
  float* const panels_;
};

}  // namespace

void attendByPanels(const Loops& loops, const Attention& attention) {
  const int64_t panels = divideUp(attention.queries, loops.panelWidth) * attention.group;
  const int64_t perTask = kTaskQueries / loops.panelWidth;
  const int64_t tasksPerHead = divideUp(panels, perTask);
  const int64_t taskWork = std::min(panels, perTask) * loops.panelWidth * attention.keys;

  const int64_t grain = itemsPerGrain(kCostlyGrain, taskWork);
  parallelFor(attention.keyHeads * tasksPerHead, grain, [&](int64_t begin, int64_t end) {
    PanelRunner runner(loops, attention);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % tasksPerHead * perTask;
      runner.run(task / tasksPerHead, first, std::min(first + perTask, panels));
    }
  });
}

}  // namespace md::cpu
