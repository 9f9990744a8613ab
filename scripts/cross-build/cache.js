// Files named by a hash of all that made them, so that every checkout reuses what another compiled.
const { createHash } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const { TOOLS } = require('./targets');

const FOLDER = path.join(TOOLS, 'objects');

function hash(parts) {
  return createHash('sha256').update(parts.join('\0')).digest('hex').slice(0, 32);
}

/** The text of a source and of each header that it includes, however deeply, from these folders. */
function textWithHeaders(source, includeFolders) {
  const files = new Set([path.resolve(source)]);
  const texts = [];
  for (const file of files) {
    const text = fs.readFileSync(file, 'utf8');
    texts.push(text);
    for (const [, name] of text.matchAll(/^\s*#\s*include\s*["<](.+?)[">]/gm)) {
      const places = [path.dirname(file), ...includeFolders].map((at) => path.resolve(at, name));
      const header = places.find((at) => fs.statSync(at, { throwIfNoEntry: false })?.isFile());
      if (header !== undefined) files.add(header);
    }
  }
  return texts;
}

/** The cached file for these inputs. If there is none, `make` is given a path to write it to. */
async function cached(name, inputs, make) {
  const folder = path.join(FOLDER, hash(inputs));
  if (!fs.existsSync(path.join(folder, name))) {
    fs.mkdirSync(folder, { recursive: true });
    const scratch = fs.mkdtempSync(path.join(folder, 'partial-'));
    try {
      await make(path.join(scratch, name));
      fs.renameSync(path.join(scratch, name), path.join(folder, name));
    } finally {
      fs.rmSync(scratch, { recursive: true });
    }
  }
  return path.join(folder, name);
}

module.exports = { cached, textWithHeaders };
