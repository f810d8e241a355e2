// Stands in for `import.meta.url` in the classic script, which has none.
const script = (globalThis.document as Document | undefined)?.currentScript;
const url = (script && "src" in script && script.src) || location.href;

export { url as "import.meta.url" };
