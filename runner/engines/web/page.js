// Runs in the browser page. Answers the worker's calls, and times inferences with the page's clock.
import * as engine from "./engine.js";

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: globalThis.Float16Array ?? Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  bool: Uint8Array,
};
const MIN_WARM_UP_MS = 1;
// Half a tick of the page's clock. This is the smallest time reported, so no time is ever zero.
const MIN_TIME_MS = 0.0025;
const printed = [];
let feeds = [];

for (const level of ["log", "warn", "error"]) {
  console[level] = (...parts) => printed.push(parts.join(" "));
}

function loadScript(name) {
  return new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), {
      src: `runtime/${name}`,
      onload: resolve,
      onerror: () => reject(new Error(`this release has no ${name}. Use a later release`)),
    });
    document.head.append(script);
  });
}

function arrayOf(name, dtype) {
  if (!ARRAYS[dtype]) throw new Error(`'${name}' is ${dtype}, which the browser page does not support`);
  return ARRAYS[dtype];
}

function base64(array) {
  const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
  const parts = [];
  for (let at = 0; at < bytes.length; at += 8192) {
    parts.push(String.fromCharCode(...bytes.subarray(at, at + 8192)));
  }
  return btoa(parts.join(""));
}

async function timed(feed) {
  const start = performance.now();
  await engine.run(feed);
  return Math.max(performance.now() - start, MIN_TIME_MS);
}

const calls = {
  async start(settings, options) {
    if (!crossOriginIsolated) throw new Error("the page is not cross-origin isolated");
    await engine.start(settings, options, loadScript);
  },

  open(name, companions, profiling) {
    feeds = [];
    const url = (file) => `model/${file.split("/").map(encodeURIComponent).join("/")}`;
    return engine.open(url(name), companions.map((path) => ({ path, data: url(path) })), profiling);
  },

  async bind(tensors) {
    const feed = {};
    for (const [name, { dtype, shape, url }] of Object.entries(tensors)) {
      const bytes = await (await fetch(url)).arrayBuffer();
      feed[name] = { dtype, shape, data: new (arrayOf(name, dtype))(bytes) };
    }
    return feeds.push(feed) - 1;
  },

  async outputs(position) {
    return (await engine.run(feeds[position])).map(({ dtype, shape, data }) => {
      arrayOf("an output", dtype);
      return { dtype, shape, data: base64(data) };
    });
  },

  timeOne: (position) => timed(feeds[position]),

  async settle(seconds) {
    const deadline = performance.now() + Math.max(seconds * 1e3, MIN_WARM_UP_MS);
    let count = 0;
    for (; !count || performance.now() < deadline; count++) await engine.run(feeds.at(-1));
    return count;
  },

  async backToBack(seconds, least) {
    const times = [];
    const began = performance.now();
    while (performance.now() - began < seconds * 1e3 || times.length < least) {
      for (const feed of feeds) times.push(await timed(feed));
    }
    const nanoseconds = (ms) => Math.round(ms * 1e6);
    return { times_ns: times.map(nanoseconds), wall_ns: nanoseconds(performance.now() - began) };
  },

  async describe() {
    const agent = await navigator.userAgentData?.getHighEntropyValues(["uaFullVersion"]);
    const browser = agent?.uaFullVersion ? `Chromium ${agent.uaFullVersion}` : navigator.userAgent;
    return { ...(await engine.describe()), browser };
  },

  profile: () => engine.profile(printed),
};

fetch("alive").catch(() => {});
for (let reply = {}; ; ) {
  const body = JSON.stringify({ ...reply, printed: printed.splice(0).slice(-200) });
  const call = await (await fetch("next", { method: "POST", body })).json();
  try {
    reply = { result: await calls[call.name](...call.arguments) };
  } catch (error) {
    reply = { error: String(error?.message ?? error) };
  }
}
