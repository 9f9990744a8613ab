/** A custom property name and a hook, together. */
import { Linear, Module, module_device, type Device } from 'module-device';
import { useGpus } from '../gpus';

@module_device({
  devicePropertyName: 'myCudaDevice',
  onDeviceTransfer: (_module, device) => console.log(`Transferred to ${device}`),
})
class Net extends Module {
  declare readonly myCudaDevice: Device;
  layer = new Linear(10, 10);
}

useGpus(1);
const model = new Net().to('cuda'); // Transferred to cuda:0
console.log(`${model.myCudaDevice}`); // cuda:0
