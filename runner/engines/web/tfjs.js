// Runs a model with TensorFlow.js. page.js imports this file as its engine.
let model, profiles;

function flagValue(text) {
  if (/^(on|true|yes)$/i.test(text)) return true;
  if (/^(off|false|no)$/i.test(text)) return false;
  return Number.isNaN(Number(text)) ? text : Number(text);
}

export async function start({ device, threads, simd }, flags, loadScript) {
  await loadScript("tf.min.js");
  if (device === "wasm") {
    await loadScript("tf-backend-wasm.js");
    tf.wasm.setWasmPaths(new URL("runtime/", location).href);
    if (threads) tf.wasm.setThreadsCount(threads);
    if (!simd) tf.env().set("WASM_HAS_SIMD_SUPPORT", false);
    if (!simd || threads === 1) tf.env().set("WASM_HAS_MULTITHREAD_SUPPORT", false);
  }
  // Without this flag, TensorFlow.js rejects a software renderer. matrix runs it and reports a
  // fallback.
  if (device === "webgl" && "SOFTWARE_WEBGL_ENABLED" in tf.env().flagRegistry) {
    tf.env().set("SOFTWARE_WEBGL_ENABLED", true);
  }
  for (const [name, text] of Object.entries(flags)) tf.env().set(name, flagValue(text));
  if (!(await tf.setBackend(device))) throw new Error(`the ${device} backend did not start`);
}

export async function open(url, _, profiling) {
  model?.dispose();
  model = await tf.loadGraphModel(url);
  profiles = profiling ? [] : undefined;
  return model.outputNodes;
}

async function infer(feed) {
  const inputs = {};
  for (const [name, { dtype, data, shape }] of Object.entries(feed)) {
    inputs[name] = tf.tensor(data, shape, dtype);
  }
  // Only a graph with control flow or dynamic shapes needs the slower, asynchronous executor.
  let results;
  try {
    results = model.isDynamic ? await model.executeAsync(inputs) : model.execute(inputs);
  } catch (error) {
    if (model.isDynamic || !/executeAsync/.test(error.message)) throw error;
    model.isDynamic = true;
    results = await model.executeAsync(inputs);
  }
  const tensors = results instanceof tf.Tensor ? [results] : Object.values(results);
  const data = await Promise.all(tensors.map((tensor) => tensor.data()));
  tf.dispose([inputs, tensors]);
  return tensors.map(({ dtype, shape }, index) => ({ dtype, shape, data: data[index] }));
}

export async function run(feed) {
  if (!profiles) return infer(feed);
  const { kernels, result } = await tf.profile(() => infer(feed));
  // A kernel that the backend could not time has an error in place of a number.
  const timed = kernels.filter((kernel) => typeof kernel.kernelTimeMs === "number");
  profiles.push(timed.map((kernel) => [kernel.name, kernel.kernelTimeMs]));
  return result;
}

export function describe() {
  const backend = tf.getBackend();
  const details = { runtime: `tfjs ${tf.version.tfjs}`, backend, threads: 1 };
  if (backend === "wasm" && tf.env().get("WASM_HAS_MULTITHREAD_SUPPORT")) {
    details.threads = tf.wasm.getThreadsCount();
  }
  if (backend === "webgl") {
    const gl = tf.backend().gpgpu.gl;
    const unmasked = gl.getExtension("WEBGL_debug_renderer_info")?.UNMASKED_RENDERER_WEBGL;
    Object.assign(details, { renderer: gl.getParameter(unmasked ?? gl.RENDERER), threads: null });
  }
  return details;
}

export const profile = () => profiles;
