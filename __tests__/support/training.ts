/** A small classifier and its training step, which give the same numbers on every device. */
import {
  crossEntropy,
  deviceOf,
  Linear,
  manualSeed,
  randn,
  ReLU,
  Sequential,
  tensor,
  tidy,
  type Module,
  type Optimizer,
  type Tensor,
} from 'module-device';
import { flatten } from './close';

export function newClassifier(hidden = 8) {
  manualSeed(1);
  return new Sequential(new Linear(4, hidden), new ReLU(), new Linear(hidden, 3));
}

/** Features and labels on the CPU. */
export function newSamples(rows = 6): [Tensor, Tensor] {
  manualSeed(2);
  return [randn([rows, 4]), tensor(new Int32Array(rows).map((_, row) => row % 3))];
}

/** Disposes nothing. Returns the loss. */
export function trainStep(
  model: Module & { forward(features: Tensor): Tensor },
  optimizer: Optimizer,
  [features, labels]: readonly Tensor[],
): number {
  optimizer.zeroGrad();
  const logits = model.forward(features.to(deviceOf(model)));
  const loss = crossEntropy(logits, labels.to(logits.device));
  loss.backward();
  optimizer.step();
  return loss.item();
}

/** The losses of some tidy steps on `newSamples()`. */
export function train(
  model: Parameters<typeof trainStep>[0],
  optimizer: Optimizer,
  steps: number,
): number[] {
  return Array.from({ length: steps }, () => tidy(() => trainStep(model, optimizer, newSamples())));
}

/** Every number in the state dict of a model or an optimizer. */
export function numbersOf(owner: Module | Optimizer): number[] {
  return tidy(() => [...owner.stateDict().values()].flatMap(flatten));
}

/** The devices of an optimizer's state for each element, each named once. */
export function stateDevices(optimizer: Optimizer): string[] {
  return tidy(() => {
    const state = [...optimizer.stateDict()].filter(([key]) => /exp_avg|momentum_buffer/.test(key));
    return [...new Set(state.map(([, value]) => String(value.device)))];
  });
}
