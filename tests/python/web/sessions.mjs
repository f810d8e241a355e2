// The sessions of `WebSession` in web_hosts.py.
const sessions = new Map();
let last = 0;

export async function bytesAt(url) {
  return new Uint8Array(await (await fetch(url)).arrayBuffer());
}

export async function open(ort, url, options, dead) {
  for (const id of dead) {
    await sessions.get(id).release();
    sessions.delete(id);
  }
  sessions.set(++last, await ort.InferenceSession.create(url, options));
  return last;
}

export async function run(ort, id, given, names, prefix) {
  const session = sessions.get(id);
  const feeds = Object.fromEntries(session.inputNames.map((name) => [name, null]));
  for (const [name, tensor] of Object.entries(given)) {
    if (!tensor) continue;
    const Numbers = new ort.Tensor(tensor.type, [], [0]).data.constructor;
    const data = new Numbers((await bytesAt(tensor.url)).buffer);
    feeds[name] = new ort.Tensor(tensor.type, data, tensor.dims);
  }
  const results = await (names ? session.run(feeds, [...new Set(names)]) : session.run(feeds));
  const outputs = (names ?? session.outputNames).map(async (name, i) => {
    const { type, dims, data } = results[name];
    await fetch(`${prefix}-${i}`, { method: "PUT", body: data.buffer });
    return { type, dims, url: `${prefix}-${i}` };
  });
  return Promise.all(outputs);
}

export const stats = (ort) => ort.reprise.stats();
