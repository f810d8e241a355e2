// A file's bytes. They are held in pieces, since a browser makes no array of more than 2 GiB.
import { Source } from "./bytes.js";

const PIECE_BYTES = 1 << 26;

function startsOf(size: number): number[] {
  return Array.from({ length: Math.ceil(size / PIECE_BYTES) }, (_, i) => i * PIECE_BYTES);
}

export class FileBytes extends Source {
  size = 0;
  private isReleased = false;
  private pieces: { start: number; data: Uint8Array }[] = [];

  constructor(
    pieces: Uint8Array[],
    private readonly isCallers = false,
  ) {
    super();
    for (const data of pieces) {
      this.pieces.push({ start: this.size, data });
      this.size += data.length;
    }
  }

  static async ofBlob(blob: Blob): Promise<FileBytes> {
    const pieces = startsOf(blob.size).map(
      async (start) => new Uint8Array(await blob.slice(start, start + PIECE_BYTES).arrayBuffer()),
    );
    return new FileBytes(await Promise.all(pieces));
  }

  static async ofResponse({ body }: Response): Promise<FileBytes> {
    const pieces = [];
    const reader = body?.getReader();
    for (let next = await reader?.read(); next?.value; next = await reader?.read()) {
      pieces.push(next.value);
    }
    return new FileBytes(pieces);
  }

  static ofCallers(data: Uint8Array): FileBytes {
    const pieces = startsOf(data.length).map((start) => data.subarray(start, start + PIECE_BYTES));
    return new FileBytes(pieces, true);
  }

  release(): void {
    this.isReleased = true;
  }

  /** Gives the caller its array back: weights that wait for the first run must not change. */
  detach(): void {
    if (!this.isCallers || this.isReleased) return;
    this.pieces = this.pieces.map(({ start, data }) => ({ start, data: new Uint8Array(data) }));
  }

  read(offset: number, into: Uint8Array): void {
    let [first, end] = [0, this.pieces.length];
    while (end - first > 1) {
      const middle = (first + end) >>> 1;
      if ((this.pieces[middle]?.start ?? 0) <= offset) first = middle;
      else end = middle;
    }
    for (let done = 0, piece; done < into.length && (piece = this.pieces[first++]); ) {
      const from = offset + done - piece.start;
      const part = piece.data.subarray(from, from + into.length - done);
      into.set(part, done);
      done += part.length;
    }
  }

  /** A copy of its start. */
  head(size: number): Uint8Array<ArrayBuffer> {
    const data = new Uint8Array(Math.min(size, this.size));
    this.read(0, data);
    return data;
  }

  /** The same as text. */
  opening(size: number): string {
    return new TextDecoder().decode(this.head(size));
  }
}
