// Answers each line of its input, and then has to end by itself.
import { createInterface } from "node:readline";

import { call } from "./call.mjs";

const ort = await import(process.argv[2]);
for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(JSON.stringify(await call(ort, ...JSON.parse(line))) + "\n");
}
