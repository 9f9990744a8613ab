/** Reads an image file, and prepares it for a model as timm does. */
import { readFileSync } from 'node:fs';
import { decode as decodeJpeg } from 'jpeg-js';
import { tensor, tidy, type Tensor } from 'module-device';
import { PNG } from 'pngjs';
import type { Preprocessing } from './resnet';

/** Both decoders give four bytes a pixel. */
const DECODERS = [
  { signature: Buffer.from('ffd8ff', 'hex'), decode: (bytes: Buffer) => decodeJpeg(bytes) },
  { signature: Buffer.from('89504e47', 'hex'), decode: (bytes: Buffer) => PNG.sync.read(bytes) },
];

/** A JPEG or PNG file as `[3, height, width]` bytes of red, green and blue. */
export function readImage(file: string): Tensor {
  const bytes = readFileSync(file);
  const decoder = DECODERS.find(({ signature }) =>
    signature.equals(bytes.subarray(0, signature.length)),
  );
  if (!decoder) throw new Error(`${file} is neither a JPEG nor a PNG. Convert it to one of those.`);

  let image;
  try {
    image = decoder.decode(bytes);
  } catch (cause) {
    throw new Error(`${file} cannot be decoded: ${(cause as Error).message}`, { cause });
  }
  const { data, height, width } = image;
  return tidy(() => {
    const pixels = tensor(data, { shape: [height, width, 4], dtype: 'uint8' });
    return pixels.slice(2, 0, 3).permute([2, 0, 1]);
  });
}

/** The weight of a pixel at a distance, by the name of the interpolation. The cubic is Keys's. */
const FILTERS = new Map([
  ['bilinear', (x: number) => Math.max(1 - x, 0)],
  [
    'bicubic',
    (x: number) => {
      if (x < 1) return 1.5 * x ** 3 - 2.5 * x ** 2 + 1;
      return x < 2 ? -0.5 * x ** 3 + 2.5 * x ** 2 - 4 * x + 2 : 0;
    },
  ],
]);

/** The matrix that resizes a line of `from` pixels to `to`, and keeps the `kept` in the middle. */
function resampling(from: number, to: number, kept: number, filter: (x: number) => number) {
  const step = from / to;
  // In shrinking, the filter widens so that it skips no pixel.
  const spread = Math.max(step, 1);
  // timm rounds a half to the even number.
  const margin = (to - kept) / 2;
  const first = Number.isInteger(margin) ? margin : 2 * Math.round(margin / 2);
  return Array.from({ length: kept }, (_, pixel) => {
    const center = (first + pixel + 0.5) * step;
    const weights = Array.from({ length: from }, (_, at) =>
      filter(Math.abs(at + 0.5 - center) / spread),
    );
    const total = weights.reduce((sum, weight) => sum + weight);
    return weights.map((weight) => weight / total);
  });
}

/** Resizes, crops and normalises what `readImage` gave, on its device, to a batch of one. */
export function preprocess(image: Tensor, settings: Preprocessing): Tensor {
  const { device } = image;
  const { input_size, interpolation, crop_pct, mean, std } = settings;
  const filter = FILTERS.get(interpolation);
  if (!filter) {
    throw new Error(
      `The model wants ${interpolation} resizing. Choose one with bicubic or bilinear.`,
    );
  }

  const side = input_size[1];
  const [, height, width] = image.shape;
  const matrixFor = (length: number) => {
    const resized = Math.floor((Math.floor(side / crop_pct) * length) / Math.min(height, width));
    return tensor(resampling(length, resized, side, filter), { device });
  };
  // Pillow, which timm resizes with, rounds to bytes after each direction.
  const toBytes = (x: Tensor) => x.clamp(0, 255).round();
  const perChannel = (values: number[]) => tensor(values, { shape: [3, 1, 1], device });
  return tidy(() => {
    const narrowed = toBytes(image.to('float32').matmul(matrixFor(width).transpose(0, 1)));
    const cropped = toBytes(matrixFor(height).matmul(narrowed));
    return cropped.div(255).sub(perChannel(mean)).div(perChannel(std)).unsqueeze(0);
  });
}
