import assert from 'node:assert/strict'

import { routing, sandboxTest, serve } from './support.mjs'
import { SERVER_URL } from './target.mjs'

sandboxTest('routing headers reach a port', async ({ sbx }) => {
  await serve(sbx)
  const response = await fetch(`${SERVER_URL}/page?q=1`, { method: 'POST', body: 'sent', headers: routing(sbx, 8000) })
  const { port, target, body } = await response.json()
  assert.deepEqual([port, target, body], [8000, '/page?q=1', 'sent'])
})

sandboxTest('a closed port is 502', async ({ sbx }) => {
  const response = await fetch(SERVER_URL, { headers: routing(sbx, 8999) })
  assert.deepEqual([response.status, (await response.json()).port], [502, 8999])
})
