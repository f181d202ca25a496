import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create, routing, serve } from './support.mjs'
import { SERVER_URL } from './target.mjs'

test('a private sandbox wants its token and masks the host', async (t) => {
  const sbx = await create(t, { network: { allowPublicTraffic: false, maskRequestHost: 'inner.test:${PORT}' } })
  await serve(sbx)
  assert.equal((await fetch(SERVER_URL, { headers: routing(sbx, 8000) })).status, 403)
  const headers = { ...routing(sbx, 8000), 'e2b-traffic-access-token': sbx.trafficAccessToken }
  assert.equal((await (await fetch(SERVER_URL, { headers })).json()).headers.host, 'inner.test:8000')
})
