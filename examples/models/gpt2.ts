/** GPT-2, without dropout. Its fields are named as in Hugging Face checkpoints such as distilgpt2. */
import {
  activationCheckpoint,
  arange,
  Embedding,
  LayerNorm,
  Linear,
  loadModel,
  Module,
  module_device,
  ModuleList,
  noSplit,
  Parameter,
  randn,
  tidy,
  withEmptyWeights,
  zeros,
  type Device,
  type LoadModelOptions,
  type Tensor,
} from 'module-device';
import { attend, KeyValueCache, splitHeads } from './attention';
import { checkFits, continueText } from './generation';
import { readConfig } from './pretrained';

/** Named as in config.json. */
export interface Gpt2Config {
  vocab_size: number;
  n_positions: number;
  n_embd: number;
  n_head: number;
  n_layer: number;
  layer_norm_epsilon: number;
  eos_token_id?: number;
}

/** A linear layer whose weight is `[in, out]`, as GPT-2's are stored. */
class Conv1D extends Module {
  readonly weight: Parameter;
  readonly bias: Parameter;

  constructor(inputs: number, outputs: number) {
    super();
    this.weight = tidy(() => new Parameter(randn([inputs, outputs]).mul(0.02)));
    this.bias = tidy(() => new Parameter(zeros([outputs])));
  }

  forward(x: Tensor): Tensor {
    return x.matmul(this.weight).add(this.bias);
  }
}

class Attention extends Module {
  readonly heads: number;
  readonly c_attn: Conv1D;
  readonly c_proj: Conv1D;

  constructor({ n_embd: width, n_head: heads }: Gpt2Config) {
    super();
    this.heads = heads;
    this.c_attn = new Conv1D(width, 3 * width);
    this.c_proj = new Conv1D(width, width);
  }

  forward(x: Tensor, cache?: KeyValueCache): Tensor {
    const all = splitHeads(this.c_attn.forward(x), 3 * this.heads);
    const [query, key, value] = [0, 1, 2].map((part) =>
      all.slice(1, part * this.heads, (part + 1) * this.heads),
    );
    const [keys, values] = cache?.extend(this, key, value) ?? [key, value];
    return this.c_proj.forward(attend(query, keys, values, { causal: true }));
  }
}

class Mlp extends Module {
  readonly c_fc: Conv1D;
  readonly c_proj: Conv1D;

  constructor({ n_embd: width }: Gpt2Config) {
    super();
    this.c_fc = new Conv1D(width, 4 * width);
    this.c_proj = new Conv1D(4 * width, width);
  }

  forward(x: Tensor): Tensor {
    return this.c_proj.forward(this.c_fc.forward(x).gelu({ approximate: 'tanh' }));
  }
}

// The residual sums need a block's input and output on one device.
@noSplit
class Block extends Module {
  readonly ln_1: LayerNorm;
  readonly attn: Attention;
  readonly ln_2: LayerNorm;
  readonly mlp: Mlp;

  constructor(config: Gpt2Config) {
    super();
    this.ln_1 = new LayerNorm(config.n_embd, { eps: config.layer_norm_epsilon });
    this.attn = new Attention(config);
    this.ln_2 = new LayerNorm(config.n_embd, { eps: config.layer_norm_epsilon });
    this.mlp = new Mlp(config);
  }

  forward(x: Tensor, cache?: KeyValueCache): Tensor {
    const y = x.add(this.attn.forward(this.ln_1.forward(x), cache));
    return y.add(this.mlp.forward(this.ln_2.forward(y)));
  }
}

@module_device({ persistentDummy: false })
export class Gpt2 extends Module {
  declare readonly device: Device;
  readonly wte: Embedding;
  readonly wpe: Embedding;
  readonly h: ModuleList<Block>;
  readonly ln_f: LayerNorm;
  readonly lm_head: Linear;
  /** Trades time for memory in training: `backward()` computes each block again. */
  checkpointsActivations = false;

  constructor(readonly config: Gpt2Config) {
    super();
    this.wte = new Embedding(config.vocab_size, config.n_embd);
    this.wpe = new Embedding(config.n_positions, config.n_embd);
    this.h = new ModuleList(Array.from({ length: config.n_layer }, () => new Block(config)));
    this.ln_f = new LayerNorm(config.n_embd, { eps: config.layer_norm_epsilon });
    this.lm_head = new Linear(config.n_embd, config.vocab_size, { bias: false });
    using _untied = this.lm_head.weight;
    this.lm_head.weight = this.wte.weight;
  }

  /**
   * From `[batch, length]` ids to `[batch, length, vocabulary]` logits. With a cache, the ids follow
   * those that it has seen, and only the last one's logits are computed.
   */
  forward(ids: Tensor, cache?: KeyValueCache): Tensor {
    return tidy(() => {
      const length = ids.shape[1];
      const start = cache?.length ?? 0;
      const places = arange(start, start + length, { dtype: 'int32', device: ids.device });

      const words = this.wte.forward(ids);
      let x = words.add(this.wpe.forward(places).to(words.device));
      for (const block of this.h) {
        using input = x;
        const run = (states: Tensor) => block.forward(states, cache);
        x = this.checkpointsActivations ? activationCheckpoint(run, input) : tidy(() => run(input));
      }
      if (cache) {
        cache.length += length;
        x = x.slice(1, length - 1, length);
      }
      return this.lm_head.forward(this.ln_f.forward(x));
    });
  }
}

/** Skips the causal masks that older checkpoints store. */
function gpt2Key(fileKey: string): string | undefined {
  if (/\.attn\.(masked_)?bias$/.test(fileKey)) return undefined;
  return fileKey.replace(/^transformer\./, '');
}

/** With `frozen`, no parameter requires a gradient. */
export async function loadGpt2(
  folder: string,
  { frozen = false, ...options }: LoadModelOptions & { frozen?: boolean } = {},
): Promise<Gpt2> {
  const config = readConfig(folder, {
    model_type: 'gpt2',
    activation_function: 'gelu_new',
    scale_attn_weights: true,
    scale_attn_by_inverse_layer_idx: false,
    tie_word_embeddings: true,
  }) as Gpt2Config;
  const model = withEmptyWeights(() => new Gpt2(config));
  for (const parameter of model.parameters()) parameter.requiresGrad = !frozen;
  await loadModel(model, folder, { ...options, mapKey: gpt2Key });
  return model;
}

/** Yields the likeliest next token, `count` times or up to the token that ends a text. */
export function* generate(
  model: Gpt2,
  prompt: readonly number[],
  count: number,
): Generator<number> {
  checkFits(prompt, count, model.config.n_positions);
  using cache = new KeyValueCache(prompt.length + count);
  yield* continueText(model, cache, prompt, { count, endOfText: model.config.eos_token_id });
}
