// Requests to the server, and the loading of chunks (see chunks.py) from the server or from review-eeg.
import { createElement } from "#dom";
import { study } from "#study";

const TIMEOUT_MS = 30_000;
const RETRY_DELAY_MS = 3000;
const pendingResolvers = new Map();

// Posts `body` if it is given. The page's query string holds the access token.
export async function fetchJson(path, body) {
  const options = { signal: AbortSignal.timeout(TIMEOUT_MS) };
  if (body) {
    options.method = "POST";
    options.headers = { "Content-Type": "application/json" };
    options.body = JSON.stringify(body);
  }
  const response = await fetch(path + location.search, options).catch(() => {
    throw new Error("the server does not answer. Start it again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// A page opened from disk may load only scripts, so each chunk file calls this function.
window.receiveChunk = (name, content) => pendingResolvers.get(name)?.(content);

function loadChunkScript(name) {
  return new Promise((resolve, reject) => {
    const script = createElement("script", { src: `review-eeg/${name}.js` });
    pendingResolvers.set(name, resolve);
    script.onload = script.onerror = () => {
      script.remove();
      pendingResolvers.delete(name);
      reject(new Error("keep the directory review-eeg beside this page."));
    };
    document.head.append(script);
  });
}

export function decodeBase64(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// Returns a getter with an LRU cache. It returns a chunk's { value } or { error }, or {} while it is loading.
export function createChunkCache({ capacity, decode, onLoad }) {
  const chunks = new Map();

  async function loadChunk(name, chunk) {
    try {
      chunk.value = decode(await (study.server ? fetchJson(`chunks/${name}`) : loadChunkScript(name)));
    } catch (error) {
      chunk.error = error.message;
      chunk.failedAt = Date.now();
    }
    onLoad();
  }

  return (name) => {
    let chunk = chunks.get(name);
    if (!chunk || Date.now() - chunk.failedAt > RETRY_DELAY_MS) {
      chunk = {};
      loadChunk(name, chunk);
    }
    chunks.delete(name); // a Map keeps insertion order, so its first key is the least recently used
    chunks.set(name, chunk);
    if (chunks.size > capacity) chunks.delete(chunks.keys().next().value);
    return chunk;
  };
}
