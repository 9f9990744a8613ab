/** The one system whose files, libraries and paths differ enough for the library to ask. */
export const IS_WINDOWS = process.platform === 'win32';
