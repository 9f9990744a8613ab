/** The loop that makes a text token by token, for any model that keeps a key/value cache. */
import { noGrad, tensor, tidy, type Device, type Tensor } from 'module-device';
import type { KeyValueCache } from './attention';

export interface LanguageModel {
  readonly device: Device;
  /** From `[1, length]` ids that follow those in the cache, to the logits of the next. */
  forward(ids: Tensor, cache: KeyValueCache): Tensor;
}

/** Picks a token from its logits. It stays on their device, and only the token is read back. */
export type Sampler = (logits: Tensor) => Tensor;

export const greedy: Sampler = (logits) => logits.argmax();

export interface Sampling {
  /** Above 0. The higher, the more even the chances. */
  temperature: number;
  /** Only so many of the likeliest tokens are drawn from, */
  topK: number;
  /** and of those only the fewest whose chances add up to more than this. */
  topP: number;
}

export function randomSampler({ temperature, topK, topP }: Sampling): Sampler {
  return (logits) => {
    const { values, indices } = logits.reshape([-1]).topk(Math.min(topK, logits.numel));
    const chances = values.to('float32').div(temperature).softmax();
    const likelier = chances.cumsum(0).sub(chances);
    return indices.gather(0, chances.maskedFill(likelier.gt(topP), 0).multinomial(1));
  };
}

export function checkFits(prompt: readonly number[], count: number, limit: number): void {
  if (prompt.length === 0) throw new RangeError('The prompt is empty. Give it at least one token.');
  if (prompt.length + count > limit) {
    throw new RangeError(
      `The model reads ${limit} tokens, not ${prompt.length} and ${count} more. Ask for fewer.`,
    );
  }
}

export interface Continuation {
  /** The most tokens to make. */
  count: number;
  /** As `eos_token_id` in config.json. Such a token is the last to be yielded. */
  endOfText?: number | readonly number[];
  sampler?: Sampler;
}

/** Adds `prompt` to the cache, and yields the tokens that follow. The cache gets all but the last. */
export function* continueText(
  model: LanguageModel,
  cache: KeyValueCache,
  prompt: readonly number[],
  { count, endOfText, sampler = greedy }: Continuation,
): Generator<number> {
  const endings = [endOfText].flat();
  const predict = (ids: readonly number[]) => {
    const input = tensor([ids], { dtype: 'int32', device: model.device });
    return sampler(model.forward(input, cache)).item();
  };
  let unseen = prompt;
  for (let made = 0; made < count; made++) {
    const token = noGrad(() => tidy(() => predict(unseen)));
    yield token;
    if (endings.includes(token)) return;
    unseen = [token];
  }
}
