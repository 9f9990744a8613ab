/** This library's side of round_trip.py: it loads what Python wrote, and saves it again. */
const { join } = require('node:path');
const md = require('module-device');

const at = (name) => join(process.argv[2], name);

async function copyTensors() {
  const tensors = await md.loadSafetensors(at('theirs.safetensors'));
  await md.saveSafetensors(tensors, at('ours.safetensors'), { metadata: { note: 'é' } });
}

async function saveAndRunNet() {
  class Net extends md.Module {
    layers = new md.Sequential(
      new md.Embedding(7, 4),
      new md.Linear(4, 6),
      new md.BatchNorm1d(6),
      new md.LayerNorm(6),
    );
  }
  const net = new (md.module_device({ persistentDummy: false })(Net))();
  const ids = md.tensor([0, 3, 6, 2], { dtype: 'int64' });
  // One pass in training mode, so that the running statistics are not their defaults.
  net.layers.forward(ids);
  const output = net.eval().layers.forward(ids);

  await md.saveModel(net, at('net.safetensors'));
  await md.saveSafetensors(new Map(Object.entries({ ids, output })), at('net-run.safetensors'));
}

/** An empty model with a parameter for each key. */
function modelShapedLike(tensors) {
  const root = new md.Module();
  for (const [key, shapeOnly] of tensors) {
    const names = key.split('.');
    const leaf = names.pop();
    const owner = names.reduce((parent, name) => (parent[name] ??= new md.Module()), root);
    owner[leaf] = new md.Parameter(shapeOnly);
  }
  return root;
}

async function copyGpt2() {
  const model = modelShapedLike(await md.loadSafetensors(at('their-shards'), { device: 'meta' }));
  model.lm_head = Object.assign(new md.Module(), { weight: model.transformer.wte.weight });
  await md.loadModel(model, at('their-shards'));
  await md.saveModel(model, at('our-shards'), { maxShardSize: '6KB' });
  await md.saveModel(model, at('our-single-file'), { maxShardSize: '1GB' });
}

void copyTensors().then(saveAndRunNet).then(copyGpt2);
