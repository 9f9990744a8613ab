// The CPU's kernels. Each takes a validated launch whose result has at least one element.
#pragma once

#include "kernels/launch.h"

namespace md::cpu {

void copy(const Launch& launch);
void elementwise(const Launch& launch);
void where(const Launch& launch);
void reduce(const Launch& launch);
void normalize(const Launch& launch);
void matmul(const Launch& launch);
void gather(const Launch& launch);
void scatterAdd(const Launch& launch);
void fillRandom(const Launch& launch);
void optimize(const Launch& launch);

}  // namespace md::cpu
