// Runs a model with onnxruntime-web. page.js imports this file as its engine.
const LEVELS = { off: "disabled", disable: "disabled", on: "all" };
const isOn = (value) => /^(1|on|true|yes)$/i.test(value);
const config = {};
let backend, renderer, session;

export async function start({ device, threads, simd }, options, loadScript) {
  backend = device === "webgpu" ? "webgpu" : "wasm";
  await loadScript(`ort.${backend}.min.js`);
  ort.env.wasm.wasmPaths = new URL("runtime/", location).href;
  if (threads) ort.env.wasm.numThreads = threads;
  if (!simd) ort.env.wasm.simd = false;
  if (backend === "webgpu") {
    const adapter = await navigator.gpu?.requestAdapter();
    if (!adapter) throw new Error("WebGPU finds no adapter. Check `devices` and `browser`");
    const info = adapter.info ?? (await adapter.requestAdapterInfo());
    const fallback = (info.isFallbackAdapter ?? adapter.isFallbackAdapter) && "fallback adapter";
    renderer = [info.vendor, info.architecture, info.description, fallback].filter(Boolean).join(" ");
  }
  const level = options.graph_optimization_level?.toLowerCase();
  if (level) config.graphOptimizationLevel = LEVELS[level] ?? level;
  if (options.enable_cpu_mem_arena) config.enableCpuMemArena = isOn(options.enable_cpu_mem_arena);
  if (options.enable_mem_pattern) config.enableMemPattern = isOn(options.enable_mem_pattern);
}

export async function open(url, externalData, profiling) {
  await session?.release?.();
  session = await ort.InferenceSession.create(url, {
    ...config,
    executionProviders: [backend],
    enableProfiling: profiling,
    ...(externalData.length ? { externalData } : {}),
  });
  return session.outputNames;
}

export async function run(feed) {
  const inputs = {};
  for (const [name, { dtype, data, shape }] of Object.entries(feed)) {
    inputs[name] = new ort.Tensor(dtype, data, shape);
  }
  const outputs = await session.run(inputs);
  return session.outputNames.map((name) => {
    const { type, dims, data } = outputs[name];
    return { dtype: type, shape: dims, data };
  });
}

export function describe() {
  const runtime = `onnxruntime-web ${ort.env.versions?.web ?? "unknown"}`;
  return { runtime, backend, renderer, threads: ort.env.wasm.numThreads };
}

// onnxruntime-web prints the profile to the console, one event on each line.
export function profile(printed) {
  session.endProfiling();
  return printed.splice(0).filter((line) => line.startsWith('{"cat"'));
}
