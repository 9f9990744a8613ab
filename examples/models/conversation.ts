/** A conversation with a model that was tuned on ChatML, as SmolLM2 was. */
import { KeyValueCache } from './attention';
import { continueText, type Sampler } from './generation';
import type { Llama } from './llama';
import type { Tokenizer } from './pretrained';

export interface ConversationOptions {
  system: string;
  /** The most tokens that the model is shown. The oldest exchanges are dropped to stay within it. */
  context: number;
  /** The most tokens in an answer. */
  answerLength: number;
  sampler: Sampler;
}

const opening = (role: string) => `<|im_start|>${role}\n`;
const message = (role: string, text: string) => `${opening(role)}${text}<|im_end|>\n`;

export class Conversation implements Disposable {
  readonly #cache: KeyValueCache;
  /** Each is a question and its answer, in ChatML. */
  #exchanges: string[] = [];
  /** The tokens that the cache was last given. */
  #known: number[] = [];

  constructor(
    readonly model: Llama,
    readonly tokenizer: Tokenizer,
    readonly options: ConversationOptions,
  ) {
    const { max_position_embeddings: limit } = model.config;
    this.#cache = new KeyValueCache(Math.min(options.context, limit));
  }

  /** Yields the answer in pieces, as they are made. */
  *ask(question: string): Generator<string> {
    const asked = message('user', question);
    const prompt = this.#promptFor(asked);
    const cache = this.#cache;

    // The model reads only what follows the start that it knows, which is all but the new question.
    const firstNew = prompt.findIndex((token, at) => token !== this.#known[at]);
    cache.length = Math.min(cache.length, firstNew < 0 ? prompt.length - 1 : firstNew);
    this.#known = [...prompt];

    const { answerLength: count, sampler } = this.options;
    const settings = { count, sampler, endOfText: this.model.config.eos_token_id };
    let answer = '';
    for (const token of continueText(this.model, cache, prompt.slice(cache.length), settings)) {
      this.#known.push(token);
      const text = this.#decode(this.#known.slice(prompt.length));
      // A character may take several tokens.
      if (text.endsWith('\uFFFD')) continue;
      yield text.slice(answer.length);
      answer = text;
    }
    this.#exchanges.push(asked + message('assistant', answer));
  }

  [Symbol.dispose](): void {
    this.#cache[Symbol.dispose]();
  }

  #decode(ids: number[]): string {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    return this.tokenizer.decode(ids, options);
  }

  /** As much of the conversation as leaves room for an answer. */
  #promptFor(asked: string): number[] {
    const { system, answerLength } = this.options;
    const { capacity } = this.#cache;
    for (let dropped = 0; ; dropped++) {
      const kept = this.#exchanges.slice(dropped);
      const text = [message('system', system), ...kept, asked, opening('assistant')].join('');
      const { ids } = this.tokenizer.encode(text);
      if (ids.length + answerLength <= capacity) {
        this.#exchanges = kept;
        return ids;
      }
      if (kept.length > 0) continue;
      throw new RangeError(
        `A question of ${ids.length} tokens and an answer of ${answerLength} exceed the context ` +
          `of ${capacity}. Shorten either.`,
      );
    }
  }
}
