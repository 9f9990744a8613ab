/** A short tour of the library: `npm start`. It needs no GPU and no network. */
import {
  cuda,
  DeviceCompatibilityError,
  DeviceMismatchError,
  Linear,
  Module,
  module_device,
  randn,
  type Device,
  type Tensor,
} from 'module-device';
import { simulateCuda } from 'module-device/testing';
import { useGpus } from './gpus';

@module_device({
  compatibilityCheck: true,
  onDeviceTransfer: (_model, _device, { to, bytes }) =>
    console.log(`hook: moved ${bytes} bytes, now on ${to.join(' and ')}`),
})
class Net extends Module {
  declare readonly device: Device;
  declare readonly devices: readonly Device[];
  encoder = new Linear(256, 512);
  head = new Linear(512, 10);

  forward(x: Tensor): Tensor {
    const hidden = this.encoder.forward(x).relu();
    return this.head.forward(hidden.to(this.head.weight.device));
  }
}

function step(title: string): void {
  console.log(`\n== ${title}`);
}

/** Prints the error that the tour is about to cause on purpose. */
function showFailure(kind: new (...args: never[]) => Error, action: () => unknown): void {
  try {
    action();
  } catch (error) {
    if (!(error instanceof kind)) throw error;
    console.log(`${error.name}: ${error.message}`);
  }
}

function moveAndRun(model: Net, input: Tensor): void {
  step('Move it to a GPU');
  using _gpus = useGpus(1);
  model.to('cuda');
  console.log(`model.device is ${model.device}; the GPU holds ${cuda.memoryAllocated()} bytes`);

  step('Give it an input on the wrong device');
  showFailure(DeviceMismatchError, () => model.forward(input));

  step('Give it one on the right device');
  console.log(model.forward(input.to(model.device)));
  model.cpu();
}

function meetSmallGpu(model: Net): void {
  step('Try a GPU that is too small');
  console.log('(No real GPU is as small as 256 KiB, so this one is simulated.)');
  using _smallGpu = simulateCuda({ memory: '256KiB' });
  showFailure(DeviceCompatibilityError, () => model.to('cuda'));
  console.log(
    `model.device is still ${model.device}; the GPU holds ${cuda.memoryAllocated()} bytes`,
  );
}

function spread(model: Net, input: Tensor): void {
  step('Spread it over two GPUs');
  using _gpus = useGpus(2);
  model.encoder.to('cuda:0');
  model.head.to('cuda:1');
  console.log('model.devices is', model.devices);
  console.log(model.forward(input.to(model.device)));
}

step('Build a decorated model');
const model = new Net();
const input = randn([4, 256]);
console.log(`model.device is ${model.device}`);

moveAndRun(model, input);
meetSmallGpu(model);
spread(model, input);
