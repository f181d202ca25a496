// The SDK, and a sandbox that a file's cases share.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { pathToFileURL } from 'node:url'

import { LIFETIME_MS, PACKAGES, WAIT_MS, labelled, unique } from './target.mjs'

// The SDK is installed in the runner's cache, where a bare import would not look.
const installed = join(PACKAGES, 'node_modules/e2b')
const { module: entry } = JSON.parse(readFileSync(join(installed, 'package.json')))
export const e2b = await import(pathToFileURL(join(installed, entry)))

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
