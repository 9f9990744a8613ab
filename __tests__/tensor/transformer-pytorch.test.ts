/** Replays the cases of scripts/fixtures/transformer.py. */
import {
  RMSNorm,
  rmsNorm,
  rotaryEmbedding,
  scaledDotProductAttention,
  swiglu,
  type AttentionOptions,
  type Parameter,
  type Tensor,
} from 'module-device';
import { describeFixtures } from '../support/fixtures';

describeFixtures("A transformer's operations", 'transformer.json', {
  rmsNorm,
  rotaryEmbedding,
  swiglu,
  RMSNorm(x: Tensor, weight: Parameter, eps: number) {
    const layer = new RMSNorm(weight.numel, { eps });
    layer.weight = weight;
    return layer.forward(x);
  },
  scaledDotProductAttention(...inputs: [Tensor, Tensor, Tensor, Tensor?, AttentionOptions?]) {
    const [query, key, value, mask, options] = inputs;
    return scaledDotProductAttention(query, key, value, { mask, ...options });
  },
});
