/** Models and measurements that the placement tests share. */
import {
  describePlacement,
  Embedding,
  Linear,
  Module,
  module_device,
  ModuleList,
  noGrad,
  noSplit,
  randn,
  Sequential,
  tidy,
  type Device,
  type Tensor,
} from 'module-device';
import { flatten } from '../support/close';

export const WIDTH = 32;

/** The bytes of one `layer()`, which the allocator does not round. */
export const LAYER = WIDTH * WIDTH * 4;

export function layer(): Linear {
  return new Linear(WIDTH, WIDTH, { bias: false });
}

export function stack(count: number): Sequential {
  return new Sequential(...Array.from({ length: count }, layer));
}

export function input(): Tensor {
  return randn([1, WIDTH]);
}

/** A layer that runs a test's own code, while its weight is fetched. */
export class Custom extends Module {
  inner = layer();

  constructor(
    public body: (self: Custom, x: Tensor) => Tensor = (self, x) => self.inner.forward(x),
  ) {
    super();
  }

  forward(x: Tensor): Tensor {
    return this.body(this, x);
  }
}

export class Residual extends Module {
  first = layer();
  second = layer();

  forward(x: Tensor): Tensor {
    const hidden = this.first.forward(x);
    return hidden.add(this.second.forward(hidden));
  }
}

@noSplit
export class Block extends Residual {}

/** Its head is tied to its embedding, which is as large as one layer. */
@module_device
export class LanguageModel extends Module {
  declare readonly device: Device;
  declare readonly devices: readonly Device[];
  embedding = new Embedding(WIDTH, WIDTH);
  blocks = new ModuleList([new Block(), new Block()]);
  head = layer();

  constructor() {
    super();
    this.head.weight = this.embedding.weight;
  }

  forward(ids: Tensor): Tensor {
    let x = this.embedding.forward(ids);
    for (const block of this.blocks) x = block.forward(x);
    return this.head.forward(x);
  }
}

/** A model's output as numbers. It leaves no tensor behind. */
export function run(model: { forward(x: Tensor): Tensor }, x: Tensor): number[] {
  return noGrad(() => tidy(() => flatten(model.forward(x))));
}

export function storedOn(model: Module): string[] {
  return describePlacement(model).map((row) => row.storedOn);
}
