// Sentences to vectors, with MiniLM.
import { Tokenizer } from "@huggingface/tokenizers";

import { InferenceSession, Tensor } from "onnxruntime-web-reprise";

/** MiniLM was trained on no more. */
const MOST_TOKENS = 256;

type OnProgress = (loaded: number, total: number) => void;

async function download(url: string, onProgress?: OnProgress): Promise<Response> {
  const response = await fetch(url);
  if (!response.ok || !response.body) throw new Error(`${url} did not load (${response.status}).`);
  const total = Number(response.headers.get("content-length"));
  let loaded = 0;
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(piece, output) {
      onProgress?.((loaded += piece.length), total);
      output.enqueue(piece);
    },
  });
  return new Response(response.body.pipeThrough(counter));
}

export class Embedder {
  private constructor(
    private readonly tokenizer: Tokenizer,
    private readonly session: InferenceSession,
  ) {}

  static async load(onProgress: OnProgress): Promise<Embedder> {
    const json = async (url: string): Promise<object> => (await download(url)).json() as object;
    const tokenizer = new Tokenizer(await json("tokenizer.json"), await json("tokenizer_config.json"));
    const model = await (await download("model.onnx", onProgress)).arrayBuffer();
    return new Embedder(tokenizer, await InferenceSession.create(model));
  }

  /** Each vector has length 1. */
  async embed(sentences: string[]): Promise<Float32Array[]> {
    const rows = sentences.map((each) => this.tokenizer.encode(each).ids.slice(0, MOST_TOKENS));
    const length = Math.max(...rows.map((row) => row.length));
    const padded = (value: (token: number) => number): Tensor => {
      const data = new BigInt64Array(rows.length * length);
      rows.forEach((row, i) => {
        data.set(row.map(value).map(BigInt), i * length);
      });
      return new Tensor("int64", data, [rows.length, length]);
    };
    const { last_hidden_state } = await this.session.run({
      input_ids: padded((token) => token),
      attention_mask: padded(() => 1),
      token_type_ids: padded(() => 0),
    });
    const states = last_hidden_state?.data as Float32Array;
    const width = states.length / rows.length / length;
    return rows.map((row, i) => {
      const sum = new Float32Array(width);
      states.subarray(i * length * width, (i * length + row.length) * width).forEach((value, j) => {
        sum[j % width] = (sum[j % width] ?? 0) + value;
      });
      const norm = Math.hypot(...sum);
      return sum.map((value) => value / norm);
    });
  }
}
