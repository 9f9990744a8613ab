// Preloaded, it gives each rank a simulated machine with SIMULATED_GPUS devices.
const { simulateCuda } = require('module-device/testing');

simulateCuda({ devices: Number(process.env.SIMULATED_GPUS), memory: '256MiB' });
