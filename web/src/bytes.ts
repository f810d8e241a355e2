// Memory of the host that the engine has a handle of.

/** What the engine reads from the host. */
export abstract class Source {
  abstract read(offset: number, into: Uint8Array): void;
}

/** A tensor on the host. */
export class Bytes extends Source {
  constructor(readonly data: Uint8Array) {
    super();
  }

  read(offset: number, into: Uint8Array): void {
    into.set(this.data.subarray(offset, offset + into.length));
  }
}
