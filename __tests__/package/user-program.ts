/** A user's program. CI compiles it against the packed package, in each decorator and module mode. */
import assert from 'node:assert/strict';
import {
  buffer,
  Linear,
  Module,
  module_device,
  moveInputs,
  onDeviceTransfer,
  ones,
  type Device,
  type Tensor,
} from 'module-device';
import { expectDevice, simulateCuda } from 'module-device/testing';

const heard: string[] = [];

@module_device({ onDeviceTransfer: (model) => heard.push(`option ${model.device}`) })
class Net extends Module {
  declare readonly device: Device;
  layer = new Linear(3, 2);
  @buffer({ keepDtype: true }) scale = ones([2]);

  @onDeviceTransfer
  moved(device: Device): void {
    heard.push(`method ${device}`);
  }

  @moveInputs
  forward(x: Tensor): Tensor {
    return this.layer.forward(x).mul(this.scale);
  }
}

using _simulation = simulateCuda();
const model = new Net().cuda();
expectDevice(model.forward(ones([1, 3])), 'cuda:0');
assert.deepEqual(heard, ['option cuda:0', 'method cuda:0']);
assert.deepEqual(
  new Set(model.stateDict().keys()),
  new Set(['_dummy', 'scale', 'layer.weight', 'layer.bias']),
);
console.log('The program ran.');
