// The operations that builder.h lists, which most of any kernel is made of.
#include <type_traits>

#include "simulator/ptx/lower/builder.h"

namespace sim::ptx::basic {
namespace {

struct Move {
  template <class T>
  static T apply(T a) {
    return a;
  }
};

struct Add {
  template <class T>
  static T apply(T a, T b) {
    return a + b;
  }
};

struct Subtract {
  template <class T>
  static T apply(T a, T b) {
    return a - b;
  }
};

struct And {
  template <class T>
  static T apply(T a, T b) {
    return a & b;
  }
};

struct Or {
  template <class T>
  static T apply(T a, T b) {
    return a | b;
  }
};

struct Xor {
  template <class T>
  static T apply(T a, T b) {
    return a ^ b;
  }
};

// Unlike C++, PTX lets a shift go past the width.
struct ShiftLeft {
  template <class T>
  static T apply(T a, uint32_t count) {
    constexpr T kLargest = sizeof(T) * 8 - 1;
    return (a << (count & kLargest)) & (T{0} - static_cast<T>(count <= kLargest));
  }
};

struct ShiftRight {
  template <class T>
  static T apply(T a, uint32_t count) {
    constexpr uint32_t kLargest = sizeof(T) * 8 - 1;
    if constexpr (std::is_signed_v<T>) return a >> (count < kLargest ? count : kLargest);
    return (a >> (count & T{kLargest})) & (T{0} - static_cast<T>(count <= kLargest));
  }
};

struct Minimum {
  template <class T>
  static T apply(T a, T b) {
    return a < b ? a : b;
  }
};

struct Maximum {
  template <class T>
  static T apply(T a, T b) {
    return a > b ? a : b;
  }
};

struct Select {
  template <class T>
  static T apply(T ifTrue, T ifFalse, int32_t predicate) {
    const auto chosen = static_cast<T>(static_cast<std::make_signed_t<T>>(predicate));
    return (ifTrue & chosen) | (ifFalse & ~chosen);
  }
};

struct Equal {
  template <class T>
  static int32_t apply(T a, T b) {
    return a == b ? -1 : 0;
  }
};

struct Less {
  template <class T>
  static int32_t apply(T a, T b) {
    return a < b ? -1 : 0;
  }
};

}  // namespace

Operation move(Type type) {
  return hotByWidth<Move>(type);
}

Operation add(Type type) {
  return type.isFloat() ? hotByWidth<Add, float, double>(type) : hotByWidth<Add>(type);
}

Operation subtract(Type type) {
  return type.isFloat() ? hotByWidth<Subtract, float, double>(type) : hotByWidth<Subtract>(type);
}

Operation bitAnd(Type type) {
  return hotByWidth<And>(type);
}

Operation bitOr(Type type) {
  return hotByWidth<Or>(type);
}

Operation bitXor(Type type) {
  return hotByWidth<Xor>(type);
}

Operation shiftLeft(Type type) {
  return hotByWidth<ShiftLeft>(type);
}

Operation shiftRight(Type type) {
  return hotBySign<ShiftRight>(type);
}

Operation minimum(Type type) {
  return bySign<Minimum>(type);
}

Operation maximum(Type type) {
  return bySign<Maximum>(type);
}

Operation select(Type type) {
  return hotByWidth<Select>(type);
}

Operation equal(Type type) {
  return type.isFloat() ? byWidth<Equal, float, double>(type) : hotByWidth<Equal>(type);
}

Operation less(Type type) {
  return type.isFloat() ? byWidth<Less, float, double>(type) : hotBySign<Less>(type);
}

}  // namespace sim::ptx::basic
