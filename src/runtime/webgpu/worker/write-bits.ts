/** WebGPU copies whole words. This shader writes the odd bytes at either end of an upload. */
export const WRITE_BITS_SHADER = /* wgsl */ `
struct Parameters {
  index: u32,
  mask: u32,
  bits: u32,
}

@group(1) @binding(0) var<uniform> parameters: Parameters;
@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(1)
fn main() {
  let kept = words[parameters.index] & ~parameters.mask;
  words[parameters.index] = kept | (parameters.bits & parameters.mask);
}
`;
