/** Multi-head attention, as BERT, GPT-2 and Llama all use it. */
import {
  empty,
  keep,
  scaledDotProductAttention,
  type AttentionOptions,
  type Tensor,
} from 'module-device';

/** From `[batch, length, width]` to `[batch, heads, length, width / heads]`, without a copy. */
export function splitHeads(x: Tensor, heads: number): Tensor {
  const [batch, length, width] = x.shape;
  // For one token the order of the two does not matter, and each view takes time.
  if (length === 1) return x.reshape([batch, heads, 1, width / heads]);
  return x.reshape([batch, length, heads, width / heads]).transpose(1, 2);
}

/** Takes split heads, and joins them again. The result is laid out so that this needs no copy. */
export function attend(
  query: Tensor,
  key: Tensor,
  value: Tensor,
  options: AttentionOptions,
): Tensor {
  const [batch, heads, length, size] = query.shape;
  const mixed = scaledDotProductAttention(query, key, value, options);
  return (length === 1 ? mixed : mixed.transpose(1, 2)).reshape([batch, length, heads * size]);
}

/**
 * The keys and values of the tokens so far, for inference. Each layer's are made where that layer
 * computes, and stay there, however the model is spread over devices.
 */
export class KeyValueCache implements Disposable {
  /** The tokens that it holds. The model advances this once every layer has added to it. */
  length = 0;
  readonly #layers = new Map<object, Tensor[]>();

  constructor(readonly capacity: number) {}

  /** Adds the new tokens' keys and values to a layer's, and returns all of them. */
  extend(layer: object, key: Tensor, value: Tensor): Tensor[] {
    const [batch, heads, added, size] = key.shape;
    const end = this.length + added;
    if (end > this.capacity) {
      throw new RangeError(`The cache holds ${this.capacity} tokens, not ${end}. Make it larger.`);
    }

    const allocate = ({ device, dtype }: Tensor) =>
      keep(empty([batch, heads, this.capacity, size], { device, dtype }));
    const stores = this.#layers.get(layer) ?? [allocate(key), allocate(value)];
    this.#layers.set(layer, stores);

    stores[0].slice(2, this.length, end).copyFrom(key);
    stores[1].slice(2, this.length, end).copyFrom(value);
    return stores.map((store) => store.slice(2, 0, end));
  }

  [Symbol.dispose](): void {
    for (const store of [...this.#layers.values()].flat()) store.dispose();
  }
}
