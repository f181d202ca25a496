// What the runner says about the server, and how long to wait for it. The CLI's cases use this too.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { appendFileSync } from 'node:fs'
import { setTimeout as pause } from 'node:timers/promises'

export const PATIENCE = Number(process.env.CONFORMANCE_PATIENCE)
export const SERVER_URL = process.env.E2B_API_URL
export const PACKAGES = process.env.CONFORMANCE_PACKAGES
export const WAIT_MS = Math.ceil(30 * PATIENCE) * 1000
export const BOOT_MS = 4 * WAIT_MS
export const LIFETIME_MS = Math.min(3000, Math.ceil(600 * PATIENCE)) * 1000
// For a deadline that a case waits out.
export const BRIEF_MS = Math.ceil(PATIENCE) * 1000

export const WRONG_API_KEY = `e2b_${'0'.repeat(40)}`
export const UNKNOWN_SANDBOX = `i${'0'.repeat(20)}`
export const UNKNOWN_PID = 4_000_000

export const unique = () => randomBytes(6).toString('hex')

/** Metadata with the label by which the runner finds this run's sandboxes. Every create and list needs it. */
export const labelled = (metadata) => ({ 'conformance-run': process.env.CONFORMANCE_RUN_ID, ...metadata })

/** Has the runner remove that sandbox, labelled or not, and every snapshot of it. */
export const track = (sandboxId) => appendFileSync(process.env.CONFORMANCE_LEDGER, `${sandboxId}\n`)

/** The first truthy value that `probe` gives. */
export async function waitFor(probe, what, limitMs = WAIT_MS) {
  const deadline = performance.now() + limitMs
  for (;;) {
    const value = await probe()
    if (value) return value
    assert.ok(performance.now() < deadline, `Waited ${limitMs} ms for ${what}`)
    await pause(50)
  }
}

/** For a template or a volume. By it the runner finds and removes them. */
export const ownName = () => `conformance-${process.env.CONFORMANCE_RUN_ID}-${unique()}`
