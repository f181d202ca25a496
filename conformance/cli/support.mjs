// Runs the CLI. Sandboxes that a case only needs to exist are made over REST, where they can be labelled.
import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { stripVTControlCharacters as plain } from 'node:util'

import { LIFETIME_MS, PACKAGES, SERVER_URL, labelled } from '../js/target.mjs'

const CLI = join(PACKAGES, 'node_modules/@e2b/cli/dist/index.js')

/** Runs `e2b sandbox ...args`, or another group's command. */
export function cli(args, { input = '', env, group = 'sandbox' } = {}) {
  return new Promise((resolve) => {
    const options = { env: { ...process.env, ...env } }
    const child = execFile(process.execPath, [CLI, group, ...args], options, (_, stdout, stderr) =>
      resolve({ status: child.exitCode, stdout: plain(stdout), stderr: plain(stderr) }),
    )
    child.stdin.end(input)
  })
}

/** What a command that must succeed prints. */
export async function output(args, options) {
  const { status, stdout, stderr } = await cli(args, options)
  assert.equal(status, 0, stderr)
  return stdout
}

export const jsonLines = (text) => text.split('\n').filter(Boolean).map((line) => JSON.parse(line))

export function rest(method, path, body) {
  const headers = { 'X-API-Key': process.env.E2B_API_KEY, 'Content-Type': 'application/json' }
  return fetch(SERVER_URL + path, { method, headers, body: body && JSON.stringify(body) })
}

/** The id of a sandbox that lasts as long as the case `t`. */
export async function create(t, metadata) {
  const request = { templateID: 'base', timeout: LIFETIME_MS / 1000, secure: true, metadata: labelled(metadata) }
  const response = await rest('POST', '/sandboxes', request)
  assert.equal(response.status, 201)
  const { sandboxID } = await response.json()
  t.after(() => rest('DELETE', `/sandboxes/${sandboxID}`))
  return sandboxID
}

/** The option that limits a command to this run's sandboxes with that metadata. */
export function only(metadata) {
  const pairs = Object.entries(labelled(metadata)).map((pair) => pair.join('='))
  return ['--metadata', pairs.join(',')]
}
