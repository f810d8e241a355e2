onmessage = async ({ data: [url, x] }) => {
  const { everySource } = await import("./api.mjs");
  postMessage(await everySource(await import("/dist/ort.min.mjs"), url, x).catch(String));
};
