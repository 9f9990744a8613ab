// Decides whether a GPU's products go through cuBLAS: only if it loads, agrees with our own kernel
// on first use, and has not failed since.
#pragma once

#include <memory>
#include <string>

#include "cuda/compute/blas_session.h"
#include "cuda/compute_context.h"

namespace md::cuda {

struct BlasStatus {
  bool active;
  std::string detail;  // The library in use, or why there is none.
};

class Blas {
 public:
  explicit Blas(ComputeContext& context) : context_(context) {}

  // Queues the product, or returns false to leave it to our kernel.
  bool multiply(const MatmulParameters& product);

  BlasStatus status();

 private:
  void decide();
  void giveUp(const std::string& reason);

  ComputeContext& context_;
  bool decided_ = false;
  std::unique_ptr<BlasSession> session_;
  std::string library_;
  std::string whyNot_;
};

}  // namespace md::cuda
