/** How much memory the tensors of this thread take on a device, in bytes. */
export interface MemoryStats {
  /** What tensors occupy. */
  allocated: number;
  /** What was taken from the driver or the system: what tensors occupy, and the cache. */
  reserved: number;
  /** The highest that `allocated` has been. */
  peakAllocated: number;
}
