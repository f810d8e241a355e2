// Ranks the sentences of a text by how close they are to a query.
import { Embedder } from "./embedder.js";

const BATCH = 16;
const SHOWN = 5;

function byId<T extends HTMLElement>(id: string, kind: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`The page has no ${id}.`);
  return found;
}

const text = byId("text", HTMLTextAreaElement);
const query = byId("query", HTMLInputElement);
const progress = byId("progress", HTMLProgressElement);
const status = byId("status", HTMLElement);
const results = byId("results", HTMLElement);
const runs = byId("runs", HTMLElement);

function element(tag: string, ...children: (Node | string)[]): HTMLElement {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function tell(message: string, done?: number): void {
  status.textContent = message;
  status.className = "";
  progress.style.visibility = done === undefined ? "hidden" : "";
  progress.value = done ?? 0;
}

function fail(error: unknown): void {
  tell(error instanceof Error ? error.message : String(error));
  status.className = "failed";
}

const counted = (count: number): string => `${count} sentence${count === 1 ? "" : "s"}`;

function sentencesIn(whole: string): string[] {
  const parts = new Intl.Segmenter(undefined, { granularity: "sentence" }).segment(whole);
  return [...new Set(Array.from(parts, (part) => part.segment.trim()))].filter(Boolean);
}

const vectors = new Map<string, Float32Array>();

/** Embeds one batch of what is new, or else shows the ranking. Returns whether it has. */
async function step(embedder: Embedder): Promise<boolean> {
  const [sentences, wanted] = [sentencesIn(text.value), query.value.trim()];
  const missing = [wanted, ...sentences].filter((each) => each && !vectors.has(each));
  if (missing.length > 0) {
    tell("Reading…", 1 - missing.length / (sentences.length + 1));
    const [batch, start] = [missing.slice(0, BATCH), performance.now()];
    (await embedder.embed(batch)).forEach((vector, i) => vectors.set(batch[i] ?? "", vector));
    const first = runs.children.length === 0 ? ", which includes compiling" : "";
    const time = (performance.now() - start).toFixed(1);
    runs.prepend(element("li", `${counted(batch.length)} in ${time} ms${first}`));
    runs.children[SHOWN]?.remove();
    return false;
  }
  const target = vectors.get(wanted);
  const scored = (target ? sentences : []).map((sentence) => ({
    sentence,
    score: vectors.get(sentence)?.reduce((sum, x, i) => sum + x * (target?.[i] ?? 0), 0) ?? 0,
  }));
  const best = scored.sort((a, b) => b.score - a.score).slice(0, SHOWN);
  results.replaceChildren(
    ...best.map(({ sentence, score }) => element("li", element("span", score.toFixed(2)), sentence)),
  );
  tell(target ? `Searched ${counted(sentences.length)}.` : "Type what you are looking for.");
  return true;
}

async function start(): Promise<void> {
  const megabytes = (bytes: number): string => (bytes / 1e6).toFixed(0);
  const embedder = await Embedder.load((loaded, total) => {
    tell(`Downloading the model: ${megabytes(loaded)} of ${megabytes(total)} MB`, loaded / total);
  });
  let searching: Promise<void> | undefined;
  const search = async (): Promise<void> => {
    while (!(await step(embedder)));
  };
  const update = (): void => {
    searching ??= search()
      .catch(fail)
      .finally(() => (searching = undefined));
  };
  for (const field of [text, query]) field.addEventListener("input", update);
  update();
}

start().catch(fail);
