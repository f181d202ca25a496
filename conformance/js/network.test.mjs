import assert from 'node:assert/strict'
import { test } from 'node:test'

import { create } from './support.mjs'

test('DNS servers are kept until an update leaves them out', async (t) => {
  const sbx = await create(t, { network: { dnsServers: ['192.0.2.53'] } })
  assert.deepEqual((await sbx.getInfo()).network.dnsServers, ['192.0.2.53'])
  await sbx.updateNetwork({})
  assert.equal((await sbx.getInfo()).network?.dnsServers, undefined)
})

test('a proxy with a password and no user name is refused', async (t) => {
  await assert.rejects(create(t, { network: { egressProxy: { address: 'proxy.test:1080', password: 'x' } } }), /400/)
})
