// The SDK, and a sandbox that a file's cases share.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'

import { LIFETIME_MS, PACKAGES, WAIT_MS, labelled, track, unique } from './target.mjs'

/** Clients are installed in the runner's cache, where a bare import would not look. */
export function load(name) {
  const installed = join(PACKAGES, 'node_modules', name)
  const { module: entry } = JSON.parse(readFileSync(join(installed, 'package.json')))
  return import(pathToFileURL(join(installed, entry)))
}

export const e2b = await load('e2b')

/** Options that stretch the SDK's own limit on a command or a watch. */
export const patient = { timeoutMs: 2 * WAIT_MS }

function start({ metadata, ...options } = {}) {
  const defaults = { timeoutMs: LIFETIME_MS, requestTimeoutMs: WAIT_MS }
  return e2b.Sandbox.create({ ...defaults, metadata: labelled(metadata), ...options })
}

/** A sandbox that lasts as long as the case `t`. */
export async function create(t, options) {
  const sbx = await start(options)
  t.after(() => sbx.kill())
  return sbx
}

const snapshots = new Set()
// Not after each case: hooks run in order, and the sandboxes made from a snapshot must go before it.
after(() => Promise.all([...snapshots].map((id) => e2b.Sandbox.deleteSnapshot(id))))

/** A snapshot that lasts as long as the file's cases. */
export async function snapshot(sbx, options) {
  track(sbx.sandboxId)
  const taken = await sbx.createSnapshot({ requestTimeoutMs: WAIT_MS, ...options })
  snapshots.add(taken.snapshotId)
  return taken
}

/** Forks that last as long as the case `t`. */
export async function fork(t, sbx, options) {
  const results = await sbx.fork({ timeoutMs: LIFETIME_MS, requestTimeoutMs: WAIT_MS, ...options })
  const forks = results.filter((result) => !(result instanceof Error))
  for (const each of forks) {
    track(each.sandboxId)
    t.after(() => each.kill())
  }
  assert.deepEqual(results, forks)
  return forks
}

const [ON_DISK, IN_MEMORY] = ['~/mark', '/dev/shm/mark']

/** Leaves a word on the disk and in memory. */
export const mark = (sbx, word) => sbx.commands.run(`echo ${word} | tee ${ON_DISK} ${IN_MEMORY}`, patient)

/** The words that are left: the disk's, then memory's. */
export async function marks(sbx) {
  const { stdout } = await sbx.commands.run(`echo "$(cat ${ON_DISK}),$(cat ${IN_MEMORY})"`, patient)
  return stdout.trim().split(',')
}

let shared
after(() => shared?.kill())

/** A case that gets the shared sandbox, a way to run scripts in it, and an empty folder. */
export function sandboxTest(name, body) {
  test(name, async (t) => {
    // Taken for the case's length, and handed back only on success, so that a failure spoils nothing.
    const sbx = shared ?? (await start())
    shared = undefined
    try {
      const sh = async (script, options) => (await sbx.commands.run(script, { ...patient, ...options })).stdout
      const folder = `/tmp/${unique()}`
      await sh(`mkdir -m 755 ${folder}`)
      await body({ t, sbx, sh, folder })
      shared = sbx
    } finally {
      if (shared !== sbx) await sbx.kill()
    }
  })
}

const serving = new WeakSet()

/** Makes sure that guest/server.py runs in the sandbox. */
export async function serve(sbx) {
  if (serving.has(sbx)) return
  const envs = { SOURCE: readFileSync(new URL('../guest/server.py', import.meta.url), 'utf8') }
  await sbx.commands.run('python3 -c "$SOURCE"', { ...patient, envs })
  serving.add(sbx)
}

export const routing = (sbx, port) => ({ 'E2b-Sandbox-Id': sbx.sandboxId, 'E2b-Sandbox-Port': String(port) })
