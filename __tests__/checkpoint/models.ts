/** Small models for the checkpoint tests. */
import {
  arange,
  Embedding,
  full,
  Linear,
  Module,
  module_device,
  ModuleList,
  Parameter,
  tensor,
  type Device,
  type Tensor,
} from 'module-device';
import { valuesOf } from '../support/files';

/** It has a tie, a computed buffer, a buffer that keeps its dtype and one of integers. */
@module_device
export class Tiny extends Module {
  declare readonly device: Device;
  declare readonly devices: readonly Device[];
  declare positions: Tensor;
  declare angles: Tensor;
  declare steps: Tensor;
  embedding = new Embedding(5, 4);
  body = new Linear(4, 4);
  head = new Linear(4, 5, { bias: false });

  constructor(steps = 0) {
    super();
    this.head.weight = this.embedding.weight;
    this.registerBuffer('positions', arange(0, 4), { persistent: false });
    this.registerBuffer('angles', tensor([0.1 + steps]), { keepDtype: true });
    this.registerBuffer('steps', tensor([steps], { dtype: 'int64' }));
  }

  forward(ids: Tensor): Tensor {
    return this.head.forward(this.body.forward(this.embedding.forward(ids).add(this.positions)));
  }
}

export class Weight extends Module {
  weight: Parameter;

  constructor(values: Tensor) {
    super();
    this.weight = new Parameter(values);
    values.dispose();
  }
}

/** Its keys are `0.weight`, `1.weight` and so on. */
export function weights(count: number, size: number, value: number): ModuleList<Weight> {
  return new ModuleList(Array.from({ length: count }, () => new Weight(full([size], value))));
}

export function stateOf(model: Module) {
  return valuesOf([...model.namedParameters(), ...model.namedBuffers()]);
}

/** The last element of each parameter. */
export function lastValuesOf(model: Module): number[] {
  return model.parameters().map((values) => {
    using detached = values.detach();
    using last = detached.slice(0, values.numel - 1, values.numel);
    return last.item();
  });
}
