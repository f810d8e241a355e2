// The buffer of a disposed tensor is used again, which must wait for the runs that were given it.

const loans = new WeakMap<GPUBuffer, { runs: number; release?: () => void }>();

/** Returns the function that ends the loan. */
export function borrow(buffer: GPUBuffer): () => void {
  const loan = loans.get(buffer) ?? { runs: 0 };
  loans.set(buffer, loan);
  loan.runs++;
  return () => {
    if (--loan.runs > 0) return;
    loans.delete(buffer);
    loan.release?.();
  };
}

export function whenReturned(buffer: GPUBuffer, release: () => void): void {
  const loan = loans.get(buffer);
  if (loan) loan.release = release;
  else release();
}
