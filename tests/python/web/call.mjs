/** Calls a function of a script in this folder, and gives its result or its error as data. */
export async function call(ort, script, name, words) {
  try {
    const functions = await import(`./${script}.mjs`);
    return { value: await functions[name](ort, ...words) };
  } catch (error) {
    return { error: error.message };
  }
}
