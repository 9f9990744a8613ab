#include "runtime/transfer/plan.h"

#include <algorithm>
#include <utility>

namespace md {
namespace {

// Chunks that need no staging are cut only to share them out, report progress and allow cancelling.
constexpr size_t kHostChunkBytes = 4 * kMiB;
constexpr size_t kDirectChunkBytes = 32 * kMiB;

// Reading a gap between two sources is harmless, and up to this size cheaper than another call.
constexpr size_t kLargestGapRead = 32 * kKiB;

constexpr size_t kSpanAlignment = 64;

// Where the last copy on one side ended, and how much further the next may start and still join it.
class Seam {
 public:
  bool joins(const Place& place, Address address) const {
    return place.region == region_ && address >= end_ && address - end_ <= slack_;
  }

  void moveTo(const Place& place, Address end, size_t slack) {
    region_ = place.region;
    end_ = end;
    slack_ = slack;
  }

 private:
  Address region_ = 0;
  Address end_ = 0;
  size_t slack_ = 0;
};

// Lays out one end of a chunk in its staging buffer.
class StagingLayout {
 public:
  bool fits(const Place& place, uint64_t first, uint64_t count) const {
    if (place.accelerator == nullptr) return true;
    return offsetOf(place, place.at(first)) + place.bytesOf(count) <= Lane::kSlotBytes;
  }

  // Gives the elements' offset in the staging buffer.
  size_t add(const Place& place, uint64_t first, uint64_t count, size_t slack) {
    if (place.accelerator == nullptr) return 0;
    const Address address = place.at(first);
    const size_t offset = offsetOf(place, address);
    if (!joins(place, address)) spans_.push_back({address, offset, 0});
    spans_.back().bytes = place.at(first + count) - spans_.back().address;
    seam_.moveTo(place, place.at(first + count), slack);
    return offset;
  }

  std::vector<Span> takeSpans() { return std::exchange(spans_, {}); }

 private:
  bool joins(const Place& place, Address address) const {
    if (spans_.empty() || !seam_.joins(place, address)) return false;
    const bool staysAligned = (address - spans_.back().address) % sizeOf(place.dtype) == 0;
    return staysAligned;
  }

  size_t offsetOf(const Place& place, Address address) const {
    if (spans_.empty()) return 0;
    const Span& last = spans_.back();
    if (joins(place, address)) return last.offset + (address - last.address);
    return roundUp(last.offset + last.bytes, kSpanAlignment);
  }

  std::vector<Span> spans_;
  Seam seam_;
};

class ChunkBuilder {
 public:
  explicit ChunkBuilder(Route& route) : route_(route), capacity_(capacityOf(route)) {}

  void add(const Piece& piece) {
    const uint64_t most = capacity_ / std::max(piece.source.bytesOf(1), piece.target.bytesOf(1));
    for (uint64_t first = 0; first < piece.count; first += most) {
      const uint64_t count = std::min(most, piece.count - first);
      if (!fits(piece, first, count)) finishChunk();

      // A gap in the target may hold a live neighbour. Only the buffer's own padding is expendable.
      const size_t padding = first + count == piece.count ? piece.target.padding : 0;
      if (route_.isDirect) {
        addDirect(piece, first, count, padding);
      } else {
        addStaged(piece, first, count, padding);
      }
      chunk_.payload += piece.target.bytesOf(count);
    }
  }

  void finishChunk() {
    chunk_.downloads = sourceLayout_.takeSpans();
    chunk_.uploads = targetLayout_.takeSpans();
    route_.payload += chunk_.payload;
    route_.chunks.push_back(std::exchange(chunk_, {}));
  }

 private:
  static size_t capacityOf(const Route& route) {
    if (route.isDirect) return kDirectChunkBytes;
    const bool isStaged = route.source != nullptr || route.target != nullptr;
    return isStaged ? Lane::kSlotBytes : kHostChunkBytes;
  }

  bool fits(const Piece& piece, uint64_t first, uint64_t count) const {
    return chunk_.payload + piece.target.bytesOf(count) <= capacity_ &&
           (route_.isDirect || (sourceLayout_.fits(piece.source, first, count) &&
                                targetLayout_.fits(piece.target, first, count)));
  }

  void addStaged(const Piece& piece, uint64_t first, uint64_t count, size_t padding) {
    const size_t sourceOffset = sourceLayout_.add(piece.source, first, count, kLargestGapRead);
    const size_t targetOffset = targetLayout_.add(piece.target, first, count, padding);
    chunk_.fragments.push_back({&piece, first, count, sourceOffset, targetOffset});
  }

  void addDirect(const Piece& piece, uint64_t first, uint64_t count, size_t padding) {
    const Address source = piece.source.at(first);
    const Address target = piece.target.at(first);
    std::vector<DirectSpan>& spans = chunk_.directSpans;
    const bool joins = !spans.empty() && sourceSeam_.joins(piece.source, source) &&
                       targetSeam_.joins(piece.target, target) &&
                       source - spans.back().source == target - spans.back().target;
    if (!joins) spans.push_back({source, target, 0});
    spans.back().bytes = piece.target.at(first + count) - spans.back().target;
    sourceSeam_.moveTo(piece.source, piece.source.at(first + count), padding);
    targetSeam_.moveTo(piece.target, piece.target.at(first + count), padding);
  }

  Route& route_;
  const size_t capacity_;
  Chunk chunk_;
  StagingLayout sourceLayout_;
  StagingLayout targetLayout_;
  Seam sourceSeam_;
  Seam targetSeam_;
};

struct Group {
  Route route;
  std::vector<const Piece*> pieces;
};

Group& groupOf(const Piece& piece, std::vector<Group>& groups) {
  Accelerator* source = piece.source.accelerator;
  Accelerator* target = piece.target.accelerator;
  const bool isDirect =
      source != nullptr && target != nullptr && !piece.casts() && target->reaches(*source);
  for (Group& group : groups) {
    const Route& route = group.route;
    if (route.source == source && route.target == target && route.isDirect == isDirect) {
      return group;
    }
  }
  return groups.emplace_back(Group{Route{source, target, isDirect, {}}, {}});
}

// Brings neighbours on an accelerator together. With none, it lets a file be read in order.
void sortByAddress(Group& group) {
  const Place Piece::*end = group.route.target != nullptr ? &Piece::target : &Piece::source;
  std::sort(group.pieces.begin(), group.pieces.end(), [end](const Piece* a, const Piece* b) {
    return std::pair((a->*end).file, (a->*end).address) <
           std::pair((b->*end).file, (b->*end).address);
  });
}

}  // namespace

std::vector<Route> planRoutes(const std::vector<Piece>& pieces) {
  std::vector<Group> groups;
  for (const Piece& piece : pieces) {
    groupOf(piece, groups).pieces.push_back(&piece);
  }

  std::vector<Route> routes;
  for (Group& group : groups) {
    sortByAddress(group);
    ChunkBuilder builder(group.route);
    for (const Piece* piece : group.pieces) {
      builder.add(*piece);
    }
    builder.finishChunk();
    routes.push_back(std::move(group.route));
  }
  return routes;
}

}  // namespace md
