/** Reads the files that come beside a Hugging Face model's weights. */
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';

export interface Tokenizer {
  encode(text: string): { ids: number[] };
  decode(
    ids: number[],
    options?: { skip_special_tokens?: boolean; clean_up_tokenization_spaces?: boolean },
  ): string;
}

function readJson(folder: string, file: string): Record<string, unknown> {
  return JSON.parse(readFileSync(path.join(folder, file), 'utf8')) as Record<string, unknown>;
}

/**
 * A model's config.json. `supported` has the settings that the class does not vary: a model that
 * differs in one might well load, and then compute something else.
 */
export function readConfig(folder: string, supported: Record<string, unknown>): unknown {
  const config = readJson(folder, 'config.json');
  for (const [name, value] of Object.entries(supported)) {
    if (name in config && config[name] !== value) {
      const [found, needed] = [config[name], value].map((setting) => JSON.stringify(setting));
      throw new Error(`The model in ${folder} has ${name} ${found}. Choose one with ${needed}.`);
    }
  }
  return config;
}

export function loadTokenizer(folder: string): Tokenizer {
  // The package has a CommonJS build, but its declarations describe only the ES module.
  const { Tokenizer } = createRequire(__filename)('@huggingface/tokenizers') as {
    Tokenizer: new (vocabulary: object, config: object) => Tokenizer;
  };
  return new Tokenizer(
    readJson(folder, 'tokenizer.json'),
    readJson(folder, 'tokenizer_config.json'),
  );
}
