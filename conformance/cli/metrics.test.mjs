import assert from 'node:assert/strict'
import { test } from 'node:test'

import { waitFor } from '../js/target.mjs'
import { create, jsonLines, output } from './support.mjs'

test('metrics prints samples, as JSON and as text', async (t) => {
  const command = ['metrics', await create(t)]
  const sample = await waitFor(async () => jsonLines(await output([...command, '--format', 'json']))[0], 'a sample')
  assert.ok(0 < sample.memUsed && sample.memUsed < sample.memTotal)
  assert.match(await output(command), /CPU: +[\d.]+% .* Memory: +\d+ \/ \d+ +MiB \| Disk: +\d+ \/ \d+ +MiB/)
})
