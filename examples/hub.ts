/** Finds a model's files: in a local folder, or by its name on the Hugging Face Hub. */
import { createWriteStream, existsSync } from 'node:fs';
import { mkdir, rename, rm } from 'node:fs/promises';
import { homedir } from 'node:os';
import path from 'node:path';
import { pipeline } from 'node:stream/promises';
import { downloadFile } from '@huggingface/hub';

const CACHE = path.join(
  process.env.XDG_CACHE_HOME ?? path.join(homedir(), '.cache'),
  'module-device',
  'models',
);

/** What the examples need of a model. */
const MODEL_FILES = ['config.json', 'model.safetensors', 'tokenizer.json', 'tokenizer_config.json'];

/** Some mirrors leave the ETag off a partial response. The client demands one, though we use none. */
const fetchWithETag: typeof fetch = async (...request) => {
  const response = await fetch(...request);
  if (response.status !== 206 || response.headers.has('etag')) return response;
  const headers = new Headers(response.headers);
  headers.set('etag', '"unknown"');
  return new Response(response.body, { status: response.status, headers });
};

async function download(model: string, file: string, target: string): Promise<void> {
  console.error(`Downloading ${file} of ${model}`);
  const blob = await downloadFile({
    repo: model,
    path: file,
    accessToken: process.env.HF_TOKEN,
    fetch: fetchWithETag,
    // Plain downloads work through every mirror and proxy, which Xet does not.
    xet: false,
  });
  if (!blob) throw new Error(`The Hub has no ${file} for ${model}. Check the model's name.`);

  // A download that is cut short must not pass for the file.
  await mkdir(path.dirname(target), { recursive: true });
  const partial = `${target}.${process.pid}.partial`;
  try {
    await pipeline(blob.stream(), createWriteStream(partial));
    await rename(partial, target);
  } finally {
    await rm(partial, { force: true });
  }
}

/** The folder that holds a model, given a folder or a name such as `distilbert/distilgpt2`. */
export async function modelFolder(model: string, files = MODEL_FILES): Promise<string> {
  if (existsSync(model)) return model;
  if (!/^\w[\w.-]*(\/\w[\w.-]*)?$/.test(model)) {
    throw new Error(`'${model}' is neither a folder nor a name such as distilbert/distilgpt2.`);
  }

  const folder = path.join(CACHE, model);
  for (const file of files) {
    const target = path.join(folder, file);
    if (!existsSync(target)) await download(model, file, target);
  }
  return folder;
}
