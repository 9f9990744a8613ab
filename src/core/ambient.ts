/** Lets the published types stand in a project that has neither Node's typings nor the DOM's. */
/// <reference lib="esnext.disposable" preserve="true" />

// Each merges with the full declaration wherever there is one.
declare global {
  interface AbortSignal {
    readonly aborted: boolean;
  }
  interface URL {
    href: string;
  }
}

export {};
