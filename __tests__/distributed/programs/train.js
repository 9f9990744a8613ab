// Trains with or without a launcher, and prints each rank's weights. The argument is 'cpu' or 'own'.
const md = require('module-device');
const { initProcessGroup } = require('module-device/distributed');

const ROWS = 72;
const BATCH_OF_ALL_RANKS = 12;
const EPOCHS = 3;

async function main(kind) {
  const group = await initProcessGroup({ timeoutMs: 100_000 });
  const device = kind === 'cpu' ? 'cpu' : group.device;
  md.manualSeed(0);
  const data = [md.randn([ROWS, 8]), md.rand([ROWS]).mul(3).to('int64')];

  // From here on the ranks have different random numbers, and so start with different weights.
  md.manualSeed(1 + group.rank);
  const model = new md.Sequential(new md.Linear(8, 32), new md.GELU(), new md.Linear(32, 3));
  await group.broadcastModule(model.to(device));
  const optimizer = new md.SGD(model.parameters(), { lr: 0.1, momentum: 0.9 });
  const batchSize = BATCH_OF_ALL_RANKS / group.size;
  const loader = new md.DataLoader(data, { batchSize, shuffle: true, shard: group, device });

  const weightsNow = () => model.parameters().flatMap((each) => each.toArray().flat());
  const first = weightsNow();
  while (loader.epoch < EPOCHS) {
    for (const [features, labels] of loader) {
      optimizer.zeroGrad();
      md.tidy(() => md.crossEntropy(model.forward(features), labels).backward());
      await group.averageGradients(model.parameters());
      optimizer.step();
    }
  }

  // A launcher may cut long lines and mix the pieces, so one rank prints for all.
  const weights = (await group.allGather(md.tensor(weightsNow()))).toArray();
  const localRanks = (await group.allGather(md.tensor(group.localRank))).toArray();
  if (group.rank === 0) console.log(JSON.stringify({ first, weights, localRanks }));
  // It ends with no close(), which must be as good.
}

void main(process.argv[2]);
