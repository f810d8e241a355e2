onmessage = async ({ data: [url, x] }) => {
  const { everySource } = await import("./api.mjs");
  postMessage(await everySource(await import("/dist/ort.min.js"), url, x).catch(String));
};
