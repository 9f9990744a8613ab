// Compares ResNet-18 and the reading of images with PyTorch and Pillow, on the real checkpoint.
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const path = require('node:path');
const { cuda, loadSafetensors, noGrad } = require('module-device');
const { modelFolder } = require('../out/examples/hub');
const { preprocess, readImage } = require('../out/examples/models/image');
const { loadResNet, readTimmConfig } = require('../out/examples/models/resnet');

function check(what, actual, expected, tolerance) {
  assert.deepEqual(actual.shape, expected.shape);
  const error = actual.cpu().sub(expected).abs().max().item();
  console.log(`${what} differ by at most ${error.toExponential(1)}.`);
  assert.ok(error <= tolerance, `That is more than ${tolerance}.`);
}

async function main(scratch) {
  const folder = await modelFolder('timm/resnet18.a1_in1k', ['config.json', 'model.safetensors']);
  const script = ['-B', 'scripts/fixtures/resnet.py', folder, scratch];
  execFileSync(process.env.MODULE_DEVICE_PYTHON, script, { stdio: 'inherit' });
  const expected = await loadSafetensors(path.join(scratch, 'expected.safetensors'));
  const [images, logits] = [expected.get('images'), expected.get('logits')];

  // In steps of a byte: Pillow rounds its weights, and JPEG loses a little.
  const settings = readTimmConfig(folder).pretrained_cfg;
  const step = 1 / 255 / Math.min(...settings.std);
  for (const [file, steps] of Object.entries({ 'picture.png': 1.5, 'picture.jpg': 5.5 })) {
    const actual = preprocess(readImage(path.join(scratch, file)), settings);
    check(`The inputs made from ${file}`, actual, images, steps * step);
  }

  for (const device of cuda.isAvailable() ? ['cpu', 'cuda:0'] : ['cpu']) {
    const model = await loadResNet(folder, { device });
    const actual = noGrad(() => model.forward(images.to(device)));
    check(`ResNet-18's logits on ${device}`, actual, logits, 1e-4);
    model.dispose();
  }

  const names = require(
    path.join(await modelFolder('microsoft/resnet-50', ['config.json']), 'config.json'),
  );
  const program = ['out/examples/classify.js', '--device=cpu', path.join(scratch, 'picture.png')];
  const answer = execFileSync(process.execPath, program, { encoding: 'utf8' });
  console.log(answer);
  assert.ok(answer.split('\n')[1].endsWith(`%  ${names.id2label[logits.argmax().item()]}`));
}

void main(process.argv[2]);
