import assert from 'node:assert/strict'

import { sandboxTest } from './support.mjs'
import { waitFor } from './target.mjs'

sandboxTest('samples describe the machine', async ({ sbx }) => {
  const sample = await waitFor(async () => (await sbx.getMetrics())[0], 'a sample')
  assert.equal(sample.cpuCount, (await sbx.getInfo()).cpuCount)
  assert.ok(0 < sample.memUsed && sample.memUsed < sample.memTotal)
  assert.ok(0 < sample.diskUsed && sample.diskUsed < sample.diskTotal)
  assert.deepEqual(await sbx.getMetrics({ start: new Date(1e12), end: new Date(1e12) }), [])
})
