/** Chooses the file or the shard index that stands for a folder, or says why there is none. */
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { show, showList } from '../core/checks';
import { CheckpointError } from '../core/errors';
import { showText } from '../core/text';
import { ifPossible } from '../files/file-errors';
import type { ResolvedPath } from '../files/paths';
import { INDEX_FILE_NAME, SINGLE_FILE_NAME } from './format';
import { CONVERT_REMEDY, FIND_OTHER_REMEDY } from './sniff-format';

/** What transformers and diffusers call their files, in the order in which they are taken. */
const USUAL_STEMS = ['model', 'diffusion_pytorch_model'];

/** After a usual stem, all is the variant, even with dots in it. */
const USUAL_VARIANT = new RegExp(`^(${USUAL_STEMS.join('|')})\\.(.+)\\.safetensors$`);

/** How many subfolders are searched for advice. A pipeline has under ten. */
const MAX_SUBFOLDERS = 32;

export const SHARD_NUMBER = /-\d+-of-\d+\b/;

/** `model.fp16.safetensors` has the stem `model` and the variant `fp16`. */
interface Candidate {
  readonly name: string;
  readonly stem: string;
  readonly variant: string | undefined;
  readonly isIndex: boolean;
}

function candidateOf(name: string): Candidate[] {
  const index =
    /^(.+)\.safetensors\.index(?:\.(.+))?\.json$/.exec(name) ??
    /^(.+)\.safetensors\.(.+)\.index\.json$/.exec(name);
  const file = USUAL_VARIANT.exec(name) ?? /^(.+?)(?:\.([^.]+))?\.safetensors$/.exec(name);
  const match = index ?? (SHARD_NUMBER.test(name) ? null : file);
  return match ? [{ name, stem: match[1], variant: match.at(2), isIndex: index !== null }] : [];
}

/** The name of the index that transformers or diffusers would write beside a shard. */
function indexNameFor(shard: string): string {
  const [{ stem, variant }] = [
    ...candidateOf(shard.replace(SHARD_NUMBER, '')),
    ...candidateOf(INDEX_FILE_NAME),
  ];
  return `${stem}.safetensors.index${variant ? `.${variant}` : ''}.json`;
}

function choose(all: readonly Candidate[], variant: string | undefined): Candidate[] {
  const asked = all.filter((candidate) => candidate.variant === variant);
  for (const stem of USUAL_STEMS) {
    const usual = asked.filter((candidate) => candidate.stem === stem);
    if (usual.length > 0) return [usual.find(({ isIndex }) => !isIndex) ?? usual[0]];
  }
  if (variant !== undefined) return asked;
  // A dot in a file's name need not mark a variant, but one in an index's does.
  const plain = all.filter((candidate) => !candidate.isIndex || !candidate.variant);
  return plain.length > 0 ? plain : [...all];
}

async function subfoldersWithCheckpoints(folder: string, names: readonly string[]) {
  const found: string[] = [];
  for (const name of names.filter((each) => !each.includes('.')).slice(0, MAX_SUBFOLDERS)) {
    const inside = (await ifPossible(readdir(join(folder, name)))) ?? [];
    if (inside.some((each) => each.endsWith('.safetensors'))) found.push(name);
  }
  return found;
}

/** The reason and the remedy for a folder with no safetensors checkpoint. */
async function explainAbsence(folder: string, names: readonly string[]): Promise<[string, string]> {
  const shard = names.find((name) => name.endsWith('.safetensors'));
  if (shard) {
    const index = showText(indexNameFor(shard));
    return [`the folder has shards, but ${index} is missing`, 'Download that too.'];
  }
  const reason = `the folder has no ${SINGLE_FILE_NAME} or ${INDEX_FILE_NAME}`;
  if (names.includes('snapshots')) return [reason, 'Give one of the folders in snapshots.'];
  const subfolders = await subfoldersWithCheckpoints(folder, names);
  if (subfolders.length > 0) return [reason, `Give one of its folders: ${showList(subfolders)}.`];

  const kinds: [RegExp, string][] = [
    [/\.safetensors\.(incomplete|part|partial|crdownload)$/, 'Finish the download.'],
    [/^(?!training_args).*\.(bin|pt|pth|ckpt)$/, CONVERT_REMEDY],
    [/\.(gguf|h5|keras|onnx|msgpack|npz|tflite)$/, FIND_OTHER_REMEDY],
  ];
  for (const [pattern, remedy] of kinds) {
    const others = names.filter((name) => pattern.test(name));
    if (others.length > 0) return [`${reason}, only ${showList(others)}`, remedy];
  }
  return [reason, 'Check the path.'];
}

/** The name of the folder's checkpoint: the usual one, or else its only one. */
export async function findCheckpoint(folder: ResolvedPath, variant?: string): Promise<string> {
  const names = (await readdir(folder.real)).filter((name) => !name.startsWith('.')).sort();
  const all = names.flatMap(candidateOf);
  const chosen = choose(all, variant);
  if (chosen.length === 1) return chosen[0].name;

  const fail = (reason: string, remedy: string) =>
    new CheckpointError({ file: folder.given, reason, remedy });
  if (chosen.length > 1) {
    // The files may be shards, whose index is a variant's.
    const listed = (variant ? chosen : all).map(({ name }) => name);
    const reason = `the folder has several checkpoints: ${showList(listed)}`;
    throw fail(reason, `Give the path of the one to load${variant ? ', and no variant' : ''}.`);
  }
  if (all.length === 0) throw fail(...(await explainAbsence(folder.real, names)));
  const ofVariant = names.filter(
    (name) => variant && name.split(/[.-]/).includes(variant) && candidateOf(name).length === 0,
  );
  if (ofVariant.length > 0) throw fail(...(await explainAbsence(folder.real, ofVariant)));

  const ways = new Set(
    all.map((other) => (other.variant ? `variant: ${show(other.variant)}` : 'no variant')),
  );
  throw fail(`the folder has no variant ${show(variant)}`, `Pass one of: ${showList([...ways])}.`);
}
