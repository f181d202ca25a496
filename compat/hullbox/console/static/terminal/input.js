// Decides what is sent of the input to a terminal, so that it arrives whole and in order, or else stops. It has no I/O.

// The server takes no more than this without having confirmed it.
const WINDOW_BYTES = 64 * 1024;
export const MAX_PENDING_BYTES = 4 * 1024 * 1024;

const NOTHING = new Uint8Array();

function join(first, second) {
  const joined = new Uint8Array(first.length + second.length);
  joined.set(first);
  joined.set(second, first.length);
  return joined;
}

export class InputQueue {
  /**
   * While this is set, nothing is sent until `resume` is called. It says why:
   *
   * - "held": the input is complete, but so old that the user may no longer want it.
   * - "unconfirmed": nobody knows how much of `unconfirmed` has arrived.
   * - "left": the user left the terminal before all of their input had arrived.
   * - "overflow": there was too much input to keep.
   */
  stop = null;
  unconfirmed = NOTHING;

  // This is all the input that has not been confirmed, of which the first `#sentBytes` are on the present connection.
  #pending = NOTHING;
  #sentBytes = 0;
  #confirmedBytes = 0;
  #owedBytes;

  /** `owedBytes` is that of the queue which this browser tab last had for the terminal. */
  constructor(owedBytes = null) {
    this.#owedBytes = owedBytes;
  }

  get isEmpty() {
    return this.#pending.length === 0;
  }

  get unsent() {
    return this.#pending.subarray(this.#sentBytes);
  }

  /** This is what the connection must have written in all for no input to be missing, or null if none can be. */
  get owedBytes() {
    if (this.stop || this.unsent.length > 0) return Number.MAX_SAFE_INTEGER;
    return this.isEmpty ? this.#owedBytes : this.#confirmedBytes + this.#sentBytes;
  }

  add(bytes) {
    if (this.#pending.length + bytes.length <= MAX_PENDING_BYTES) this.#pending = join(this.#pending, bytes);
    else if (this.stop === null || this.stop === "held") this.stop = "overflow";
  }

  /** Returns the bytes to send now, which may be none. */
  take() {
    const bytes = this.stop ? NOTHING : this.#pending.subarray(this.#sentBytes, WINDOW_BYTES);
    this.#sentBytes += bytes.length;
    return bytes;
  }

  /** Notes that the terminal has taken this many bytes from the present connection in all. */
  confirm(totalBytes) {
    const count = totalBytes - this.#confirmedBytes;
    this.#pending = this.#pending.subarray(count);
    this.#sentBytes -= count;
    this.#confirmedBytes = totalBytes;
  }

  /** Begins a new connection. `writtenBytes` is the last one's total, or null if the server does not know it. */
  reattach(writtenBytes, { isLate }) {
    if (this.#owedBytes !== null && this.#owedBytes !== writtenBytes) this.stop = "left";
    if (this.#sentBytes > 0 && writtenBytes !== null) {
      this.confirm(writtenBytes);
    } else if (this.#sentBytes > 0) {
      this.unconfirmed = this.#pending.subarray(0, this.#sentBytes);
      this.#pending = this.unsent;
      this.stop = "unconfirmed";
    }
    this.#owedBytes = null;
    this.#sentBytes = 0;
    this.#confirmedBytes = 0;
    if (isLate && !this.isEmpty) this.stop ??= "held";
  }

  /** Goes on after a stop. Only input that was held can be kept, since any other would follow a hole. */
  resume({ keepsHeld }) {
    if (!(keepsHeld && this.stop === "held")) this.#pending = this.#pending.subarray(0, this.#sentBytes);
    this.unconfirmed = NOTHING;
    this.stop = null;
  }
}
