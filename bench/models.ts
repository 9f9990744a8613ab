/** Models with seeded weights: they need no download, and take as long as real ones. */
import { manualSeed, tensor, type Tensor, type TensorOptions } from 'module-device';
import { Bert, type BertConfig } from '../examples/models/bert';
import { Gpt2, type Gpt2Config } from '../examples/models/gpt2';
import { Llama, type LlamaConfig } from '../examples/models/llama';
import { sized } from './settings';

const VOCABULARY_USED = sized(20_000, 64);

export const MINILM: BertConfig = {
  vocab_size: sized(30_522, VOCABULARY_USED),
  max_position_embeddings: 512,
  type_vocab_size: 2,
  hidden_size: sized(384, 24),
  intermediate_size: sized(1536, 32),
  num_attention_heads: sized(12, 2),
  num_hidden_layers: sized(6, 1),
  layer_norm_eps: 1e-12,
};

export const DISTILGPT2: Gpt2Config = {
  vocab_size: sized(50_257, VOCABULARY_USED),
  n_positions: 1024,
  n_embd: sized(768, 24),
  n_head: sized(12, 2),
  n_layer: sized(6, 1),
  layer_norm_epsilon: 1e-5,
};

export const SMOLLM2 = {
  vocab_size: sized(49_152, VOCABULARY_USED),
  max_position_embeddings: 8192,
  hidden_size: sized(576, 36),
  intermediate_size: sized(1536, 32),
  num_attention_heads: 9,
  num_key_value_heads: 3,
  num_hidden_layers: sized(30, 1),
  rms_norm_eps: 1e-5,
  tie_word_embeddings: true,
} satisfies LlamaConfig;

export function miniLm(target: TensorOptions): Bert {
  manualSeed(0);
  return new Bert(MINILM).to(target);
}

export function distilGpt2(target: TensorOptions): Gpt2 {
  manualSeed(0);
  return new Gpt2(DISTILGPT2).to(target);
}

export function smolLm2(target: TensorOptions): Llama {
  manualSeed(0);
  return new Llama(SMOLLM2).to(target);
}

export function tokenList(count: number): number[] {
  return Array.from({ length: count }, (_, at) => (at * 37) % VOCABULARY_USED);
}

export function tokenIds(batch: number, length: number, device: string): Tensor {
  const shape = sized([batch, length], [2, 4]);
  return tensor(Int32Array.from(tokenList(shape[0] * shape[1])), { shape, device });
}
