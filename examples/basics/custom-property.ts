/** A device property with a name of your choice. */
import { Linear, Module, module_device, type Device } from 'module-device';
import { useGpus } from '../gpus';

@module_device({ devicePropertyName: 'myCudaDevice' })
class Net extends Module {
  declare readonly myCudaDevice: Device;
  layer = new Linear(10, 10);
}

useGpus(1);
const model = new Net().to('cuda');
console.log(`${model.myCudaDevice}`); // cuda:0
