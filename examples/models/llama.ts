/** Llama. Its fields are named as in Hugging Face checkpoints such as SmolLM2. */
import {
  Embedding,
  Linear,
  loadModel,
  Module,
  module_device,
  ModuleList,
  noSplit,
  quantizeModel,
  RMSNorm,
  rotaryEmbedding,
  swiglu,
  tensor,
  tidy,
  withEmptyWeights,
  type Device,
  type LoadModelOptions,
  type QuantizationFormat,
  type Tensor,
} from 'module-device';
import { attend, KeyValueCache, splitHeads } from './attention';
import { checkFits, continueText } from './generation';
import { readConfig } from './pretrained';

/** Named as in config.json. */
export interface LlamaConfig {
  vocab_size: number;
  max_position_embeddings: number;
  hidden_size: number;
  intermediate_size: number;
  num_attention_heads: number;
  num_key_value_heads?: number;
  head_dim?: number;
  num_hidden_layers: number;
  rms_norm_eps: number;
  /** From version 5 on, transformers writes it in `rope_parameters`. */
  rope_theta?: number;
  rope_parameters?: { rope_theta?: number; rope_type?: string };
  tie_word_embeddings?: boolean;
  eos_token_id?: number | number[];
}

function headSize(config: LlamaConfig): number {
  return config.head_dim ?? config.hidden_size / config.num_attention_heads;
}

const linear = (inputs: number, outputs: number) => new Linear(inputs, outputs, { bias: false });

class Attention extends Module {
  readonly heads: number;
  readonly keyHeads: number;
  readonly q_proj: Linear;
  readonly k_proj: Linear;
  readonly v_proj: Linear;
  readonly o_proj: Linear;

  constructor(config: LlamaConfig) {
    super();
    const [width, size] = [config.hidden_size, headSize(config)];
    this.heads = config.num_attention_heads;
    this.keyHeads = config.num_key_value_heads ?? this.heads;
    this.q_proj = linear(width, this.heads * size);
    this.k_proj = linear(width, this.keyHeads * size);
    this.v_proj = linear(width, this.keyHeads * size);
    this.o_proj = linear(this.heads * size, width);
  }

  forward(x: Tensor, cos: Tensor, sin: Tensor, cache?: KeyValueCache): Tensor {
    const query = rotaryEmbedding(splitHeads(this.q_proj.forward(x), this.heads), cos, sin);
    const key = rotaryEmbedding(splitHeads(this.k_proj.forward(x), this.keyHeads), cos, sin);
    const value = splitHeads(this.v_proj.forward(x), this.keyHeads);
    const [keys, values] = cache?.extend(this, key, value) ?? [key, value];
    return this.o_proj.forward(attend(query, keys, values, { causal: true }));
  }
}

class Mlp extends Module {
  readonly gate_proj: Linear;
  readonly up_proj: Linear;
  readonly down_proj: Linear;

  constructor({ hidden_size: width, intermediate_size: wide }: LlamaConfig) {
    super();
    this.gate_proj = linear(width, wide);
    this.up_proj = linear(width, wide);
    this.down_proj = linear(wide, width);
  }

  forward(x: Tensor): Tensor {
    return this.down_proj.forward(swiglu(this.gate_proj.forward(x), this.up_proj.forward(x)));
  }
}

// The residual sums need a block's input and output on one device.
@noSplit
class Block extends Module {
  readonly input_layernorm: RMSNorm;
  readonly self_attn: Attention;
  readonly post_attention_layernorm: RMSNorm;
  readonly mlp: Mlp;

  constructor(config: LlamaConfig) {
    super();
    this.input_layernorm = new RMSNorm(config.hidden_size, { eps: config.rms_norm_eps });
    this.self_attn = new Attention(config);
    this.post_attention_layernorm = new RMSNorm(config.hidden_size, { eps: config.rms_norm_eps });
    this.mlp = new Mlp(config);
  }

  forward(x: Tensor, cos: Tensor, sin: Tensor, cache?: KeyValueCache): Tensor {
    const y = x.add(this.self_attn.forward(this.input_layernorm.forward(x), cos, sin, cache));
    return y.add(this.mlp.forward(this.post_attention_layernorm.forward(y)));
  }
}

/** The cosines and sines for `length` positions from `start` on. Angles round as in transformers. */
function rotaryTables(config: LlamaConfig, start: number, length: number, device: Device) {
  const theta = config.rope_parameters?.rope_theta ?? config.rope_theta ?? 10_000;
  const pairs = headSize(config) / 2;
  const frequencies = new Float32Array(pairs).map((_, pair) => theta ** (-pair / pairs));
  const angles = new Float32Array(length * pairs).map(
    (_, at) => (start + Math.floor(at / pairs)) * frequencies[at % pairs],
  );
  const options = { shape: [length, pairs], device };
  return [tensor(angles.map(Math.cos), options), tensor(angles.map(Math.sin), options)];
}

@module_device({ persistentDummy: false })
export class Llama extends Module {
  declare readonly device: Device;
  readonly embed_tokens: Embedding;
  readonly layers: ModuleList<Block>;
  readonly norm: RMSNorm;
  readonly lm_head: Linear;

  constructor(readonly config: LlamaConfig) {
    super();
    const { vocab_size: words, hidden_size: width, num_hidden_layers: depth } = config;
    this.embed_tokens = new Embedding(words, width);
    this.layers = new ModuleList(Array.from({ length: depth }, () => new Block(config)));
    this.norm = new RMSNorm(width, { eps: config.rms_norm_eps });
    this.lm_head = linear(width, words);
    if (config.tie_word_embeddings) {
      using _untied = this.lm_head.weight;
      this.lm_head.weight = this.embed_tokens.weight;
    }
  }

  /**
   * From `[batch, length]` ids to `[batch, length, vocabulary]` logits. With a cache, the ids follow
   * those that it has seen, and only the last one's logits are computed.
   */
  forward(ids: Tensor, cache?: KeyValueCache): Tensor {
    return tidy(() => {
      const length = ids.shape[1];
      let x = this.embed_tokens.forward(ids);
      const [cos, sin] = rotaryTables(this.config, cache?.length ?? 0, length, x.device);
      for (const block of this.layers) {
        using input = x;
        x = tidy(() => block.forward(input, cos, sin, cache));
      }
      if (cache) {
        cache.length += length;
        x = x.slice(1, length - 1, length);
      }
      return this.lm_head.forward(this.norm.forward(x));
    });
  }
}

function readLlamaConfig(folder: string): LlamaConfig {
  const config = readConfig(folder, {
    model_type: 'llama',
    hidden_act: 'silu',
    attention_bias: false,
    mlp_bias: false,
    rope_scaling: null,
  }) as LlamaConfig;
  const kind = config.rope_parameters?.rope_type ?? 'default';
  if (kind === 'default') return config;
  throw new Error(`The model in ${folder} has rope_type "${kind}". Choose one with "default".`);
}

export interface LlamaOptions extends LoadModelOptions {
  /** Packs the matrices as they are read. */
  quantize?: QuantizationFormat;
}

export async function loadLlama(
  folder: string,
  { quantize, ...options }: LlamaOptions = {},
): Promise<Llama> {
  const config = readLlamaConfig(folder);
  const model = withEmptyWeights(() => new Llama(config));
  if (quantize) quantizeModel(model, { format: quantize });
  await loadModel(model, folder, { ...options, mapKey: (key) => key.replace(/^model\./, '') });
  return model;
}

/** Yields the likeliest next token, `count` times or up to the token that ends a text. */
export function* generate(
  model: Llama,
  prompt: readonly number[],
  count: number,
): Generator<number> {
  checkFits(prompt, count, model.config.max_position_embeddings);
  using cache = new KeyValueCache(prompt.length + count);
  yield* continueText(model, cache, prompt, { count, endOfText: model.config.eos_token_id });
}
