/** BERT's encoder, for inference. It loads Hugging Face checkpoints such as all-MiniLM-L6-v2. */
import {
  arange,
  Embedding,
  LayerNorm,
  Linear,
  loadModel,
  Module,
  module_device,
  ModuleList,
  noGrad,
  noSplit,
  tensor,
  tidy,
  withEmptyWeights,
  type Device,
  type LoadModelOptions,
  type Tensor,
} from 'module-device';
import { attend, splitHeads } from './attention';
import { readConfig } from './pretrained';

/** Named as in config.json. */
export interface BertConfig {
  vocab_size: number;
  max_position_embeddings: number;
  type_vocab_size: number;
  hidden_size: number;
  intermediate_size: number;
  num_attention_heads: number;
  num_hidden_layers: number;
  layer_norm_eps: number;
}

@noSplit
class BertEmbeddings extends Module {
  readonly words: Embedding;
  readonly positions: Embedding;
  readonly segments: Embedding;
  readonly norm: LayerNorm;

  constructor(config: BertConfig) {
    super();
    const width = config.hidden_size;
    this.words = new Embedding(config.vocab_size, width);
    this.positions = new Embedding(config.max_position_embeddings, width);
    this.segments = new Embedding(config.type_vocab_size, width);
    this.norm = new LayerNorm(width, { eps: config.layer_norm_eps });
  }

  forward(ids: Tensor): Tensor {
    const places = arange(0, ids.shape[1], { dtype: 'int32', device: ids.device });
    const firstSegment = this.segments.weight.slice(0, 0, 1);
    const background = this.positions.forward(places).add(firstSegment);
    return this.norm.forward(this.words.forward(ids).add(background));
  }
}

// The residual sums need a layer's input and output on one device.
@noSplit
class BertLayer extends Module {
  readonly heads: number;
  readonly query: Linear;
  readonly key: Linear;
  readonly value: Linear;
  readonly mix: Linear;
  readonly attentionNorm: LayerNorm;
  readonly up: Linear;
  readonly down: Linear;
  readonly outputNorm: LayerNorm;

  constructor(config: BertConfig) {
    super();
    const { hidden_size: width, intermediate_size: wide, layer_norm_eps: eps } = config;
    this.heads = config.num_attention_heads;
    this.query = new Linear(width, width);
    this.key = new Linear(width, width);
    this.value = new Linear(width, width);
    this.mix = new Linear(width, width);
    this.attentionNorm = new LayerNorm(width, { eps });
    this.up = new Linear(width, wide);
    this.down = new Linear(wide, width);
    this.outputNorm = new LayerNorm(width, { eps });
  }

  forward(x: Tensor, mask?: Tensor): Tensor {
    const project = (layer: Linear) => splitHeads(layer.forward(x), this.heads);
    const [query, key, value] = [this.query, this.key, this.value].map(project);
    const attended = attend(query, key, value, { mask });
    const y = this.attentionNorm.forward(x.add(this.mix.forward(attended)));
    return this.outputNorm.forward(y.add(this.down.forward(this.up.forward(y).gelu())));
  }
}

@module_device({ persistentDummy: false })
export class Bert extends Module {
  declare readonly device: Device;
  readonly embeddings: BertEmbeddings;
  readonly layers: ModuleList<BertLayer>;

  constructor(config: BertConfig) {
    super();
    this.embeddings = new BertEmbeddings(config);
    this.layers = new ModuleList(
      Array.from({ length: config.num_hidden_layers }, () => new BertLayer(config)),
    );
  }

  /** From `[batch, length]` ids to `[batch, length, width]`. `padding` is true past a text's end. */
  forward(ids: Tensor, padding?: Tensor): Tensor {
    return tidy(() => {
      const mask = padding?.eq(0).unsqueeze(1).unsqueeze(1);
      let x = tidy(() => this.embeddings.forward(ids));
      for (const layer of this.layers) {
        // Memory that is freed layer by layer is reused while it is still in the cache.
        using input = x;
        x = tidy(() => layer.forward(input, mask));
      }
      return x;
    });
  }
}

/** From the checkpoint's names to ours, in the order that they are applied. */
const RENAMES: [RegExp | string, string][] = [
  [/^bert\./, ''],
  [/\.gamma$/, '.weight'],
  [/\.beta$/, '.bias'],
  ['word_embeddings', 'words'],
  ['position_embeddings', 'positions'],
  ['token_type_embeddings', 'segments'],
  ['embeddings.LayerNorm', 'embeddings.norm'],
  ['encoder.layer', 'layers'],
  ['attention.self.', ''],
  ['attention.output.dense', 'mix'],
  ['attention.output.LayerNorm', 'attentionNorm'],
  ['intermediate.dense', 'up'],
  ['output.dense', 'down'],
  ['output.LayerNorm', 'outputNorm'],
];

/** Skips the heads that come with a checkpoint, and the table of positions in older ones. */
function bertKey(fileKey: string): string | undefined {
  const key = RENAMES.reduce((name, [from, to]) => name.replace(from, to), fileKey);
  return /^(pooler|cls)\.|position_ids$/.test(key) ? undefined : key;
}

export async function loadBert(folder: string, options?: LoadModelOptions): Promise<Bert> {
  const supported = { model_type: 'bert', hidden_act: 'gelu', position_embedding_type: 'absolute' };
  const config = readConfig(folder, supported) as BertConfig;
  const model = withEmptyWeights(() => new Bert(config));
  await loadModel(model, folder, { ...options, mapKey: bertKey });
  return model;
}

/** One vector of length 1 for each text, given as token ids: the mean of its tokens' vectors. */
export function embed(model: Bert, texts: readonly (readonly number[])[]): Tensor {
  const length = Math.max(...texts.map((ids) => ids.length));
  const limit = model.embeddings.positions.count;
  if (length > limit) {
    throw new RangeError(`The model reads ${limit} tokens, but a text has ${length}. Shorten it.`);
  }

  const places = [...Array(length).keys()];
  const padded = texts.map((ids) => places.map((place) => ids.at(place) ?? -1));
  const pool = () => {
    const ids = tensor(padded, { dtype: 'int32', device: model.device });
    const padding = ids.lt(0);
    const tokens = model.forward(ids.maskedFill(padding, 0), padding);
    const sums = tokens.maskedFill(padding.unsqueeze(2), 0).to('float32').sum(1);
    return sums.mul(sums.pow(2).sum(1, { keepDim: true }).rsqrt());
  };
  return noGrad(() => tidy(pool));
}
