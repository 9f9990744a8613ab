// The text of addon/cuda/ptx/*.ptx, which scripts/embed-ptx.js puts into the addon. The driver
// compiles a module when one of its kernels is first used.
#pragma once

namespace md::cuda::ptx {

extern const char copy[];
extern const char elementwise[];
extern const char indexing[];
extern const char matmul[];
extern const char matvec[];
extern const char optimizers[];
extern const char random[];
extern const char reduce[];
extern const char rows[];

}  // namespace md::cuda::ptx
