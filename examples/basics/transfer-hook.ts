/** A hook on a module with no parameters. Its `_dummy` buffer is what gives it a device. */
import { Module, module_device, type Device } from 'module-device';
import { useGpus } from '../gpus';

@module_device({ onDeviceTransfer: (_module, device) => console.log(`Transferred to ${device}`) })
class Empty extends Module {
  declare readonly device: Device;
}

useGpus(1);
new Empty().to('cuda'); // Transferred to cuda:0
