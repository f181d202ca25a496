import assert from 'node:assert/strict'
import { test } from 'node:test'

import { waitFor } from '../js/target.mjs'
import { create, jsonLines, output } from './support.mjs'

test('logs prints events, as JSON and as text', async (t) => {
  const command = ['logs', await create(t), '--level', 'debug']
  const line = await waitFor(async () => jsonLines(await output([...command, '--format', 'json']))[0], 'a log line')
  assert.equal(typeof line.message, 'string')
  assert.ok(Date.parse(line.timestamp) > 0)
  assert.match(await output(command), /^\[\d{4}-.*\] +(DEBUG|INFO|WARN|ERROR) .*message:/m)
})
