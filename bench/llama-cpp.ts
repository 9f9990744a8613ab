/** node-llama-cpp as a reference. It is installed on request, and runs in a process of its own. */
import { fork, type ChildProcess } from 'node:child_process';
import { existsSync } from 'node:fs';
import path from 'node:path';
import { runPython } from './python';
import { settings, THREADS } from './settings';

const FOLDER = path.join(settings.root, 'bench', 'llama-cpp');
const LONGEST_TEXT = 1024;

/** Either may be the faster on a CPU. */
export const ATTENTIONS = ['flash', 'plain'] as const;

/** A prompt, and the number of tokens to decode after its own. */
export interface Text {
  prompt: number[];
  count: number;
}

export const MISSING_LLAMA_CPP = 'no node-llama-cpp: run `npm install` in bench/llama-cpp';

export function hasLlamaCpp(): boolean {
  return existsSync(path.join(FOLDER, 'node_modules', 'node-llama-cpp'));
}

export class LlamaCpp implements Disposable {
  private constructor(private readonly child: ChildProcess) {}

  /** Writes the model as GGUF beside its weights, once. That takes Python with `gguf`. */
  static start(folder: string, format: string): LlamaCpp | undefined {
    const target = path.join(folder, `${format}.gguf`);
    if (!existsSync(target) && !runPython('write_gguf.py', { folder, target, format })) {
      return undefined;
    }
    const args = [target, THREADS, LONGEST_TEXT].map(String);
    // Our standard output carries the rows.
    return new LlamaCpp(fork(path.join(FOLDER, 'serve.js'), args, { stdio: [0, 2, 2, 'ipc'] }));
  }

  secondsFor(text: Text, attention: (typeof ATTENTIONS)[number]): Promise<number> {
    return this.ask({ ...text, attention });
  }

  lossOf(window: number[]): Promise<number> {
    return this.ask({ window, attention: 'flash' });
  }

  [Symbol.dispose](): void {
    this.child.kill();
  }

  private ask(request: object): Promise<number> {
    return new Promise((resolve, reject) => {
      const fail = () => reject(new Error('node-llama-cpp ended without an answer.'));
      this.child.once('exit', fail).once('message', (answer: number) => {
        this.child.off('exit', fail);
        resolve(answer);
      });
      this.child.send(request);
    });
  }
}
