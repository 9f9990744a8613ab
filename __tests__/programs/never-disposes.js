// Allocates in a loop that never yields, and prints the most memory that it ever held.
const { cuda, empty, Linear, ones, Sequential } = require('module-device');

const [scenario, device] = process.argv.slice(2);
const shared = new Linear(2, 2, { device });
const scenarios = {
  tensors: {
    count: 10_000,
    make: (n) => (n % 50 && device !== 'cpu' ? empty : ones)([1e6], { device }),
  },
  models: { count: 1000, make: () => new Sequential(shared, new Linear(500, 500)).to(device) },
};

const { count, make } = scenarios[scenario];
const start = process.memoryUsage.rss();
let peak = start;
for (let n = 0; n < count; n++) {
  make(n);
  peak = Math.max(peak, process.memoryUsage.rss());
}
const gpuPeak = device === 'cpu' ? 0 : cuda.maxMemoryAllocated();
console.log(JSON.stringify({ hostGrowth: peak - start, gpuPeak }));
