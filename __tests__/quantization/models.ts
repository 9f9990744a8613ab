/** A small language model whose head is tied to its table, and what the tests do with it. */
import { Embedding, LayerNorm, Linear, manualSeed, Module, module_device } from 'module-device';
import { quantizeModel, tensor, tensorFromBytes, withEmptyWeights } from 'module-device';
import type { Device, QuantizationFormat, Tensor } from 'module-device';

export const FORMATS = ['q8_0', 'q4_0'] as const;
export const BLOCK_BYTES = { q8_0: 34, q4_0: 18 };

@module_device
export class Tiny extends Module {
  declare readonly device: Device;
  embed = new Embedding(20, 32);
  up = new Linear(32, 64);
  down = new Linear(64, 24);
  /** Its rows are no multiple of 32 long. */
  odd = new Linear(24, 32);
  norm = new LayerNorm(32);
  head = new Linear(32, 20, { bias: false });

  constructor() {
    super();
    this.head.weight = this.embed.weight;
  }

  forward(ids: Tensor): Tensor {
    const hidden = this.down.forward(this.up.forward(this.embed.forward(ids)).tanh());
    return this.head.forward(this.norm.forward(this.odd.forward(hidden)));
  }
}

export function floatModel(seed = 1): Tiny {
  manualSeed(seed);
  return new Tiny();
}

export const packedModel = (format: QuantizationFormat = 'q8_0', seed = 1) =>
  quantizeModel(floatModel(seed), { format });

export const emptyModel = (format: QuantizationFormat = 'q8_0') =>
  quantizeModel(
    withEmptyWeights(() => new Tiny()),
    { format },
  );

export const idsOn = (device?: Device) => tensor([3, 19, 0], { dtype: 'int64', device });
export const logitsOf = (model: Tiny) => model.forward(idsOn(model.device)).to('float32').cpu();

export function bytesOfState(model: Module) {
  const entries = [...model.stateDict()].filter(([, { numel }]) => numel > 0);
  return entries.map(([key, value]) => [key, Buffer.from(value.cpu().toBytes()).toString('hex')]);
}

/** The float32 matrix that packed bytes stand for, worked out without the kernels under test. */
export function unpack(weight: Tensor, format: QuantizationFormat): Tensor {
  const bytes = Buffer.from(weight.cpu().toBytes());
  const size = BLOCK_BYTES[format];
  const halves = tensorFromBytes(bytes, { dtype: 'float16', shape: [bytes.length / 2] });
  const scales = halves.to('float32').toTypedArray() as Float32Array;
  const values = new Float32Array((bytes.length / size) * 32).map((_, place) => {
    const [start, index] = [(place >> 5) * size, place % 32];
    const nibble = (bytes[start + 2 + (index % 16)] >> (index < 16 ? 0 : 4)) & 15;
    const code = format === 'q8_0' ? bytes.readInt8(start + 2 + index) : nibble - 8;
    return scales[start / 2] * code;
  });
  return tensor(values).reshape([weight.shape[0], (weight.shape[1] / size) * 32]);
}
