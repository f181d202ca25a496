import assert from 'node:assert/strict'
import { test } from 'node:test'

import { openSession } from './mcp-session.mjs'
import { create, e2b } from './support.mjs'
import { labelled, unique } from './target.mjs'

test('a session lists and calls tools, and a wrong token gets 401', async (t) => {
  const sbx = await create(t, { mcp: { time: {} } })
  const request = await openSession(sbx)
  assert.ok((await request('tools/list')).tools.some(({ name }) => name === 'time-get_current_time'))
  const { content } = await request('tools/call', { name: 'time-get_current_time', arguments: { timezone: 'Asia/Tokyo' } })
  assert.match(content[0].text, /\+09:00/)
  assert.equal(await (await e2b.Sandbox.connect(sbx.sandboxId)).getMcpToken(), await sbx.getMcpToken())
  assert.equal((await fetch(sbx.getMcpUrl(), { method: 'POST', headers: { Authorization: 'Bearer wrong' } })).status, 401)
})

test('a failed start leaves no sandbox', async (t) => {
  const metadata = { case: unique() }
  await assert.rejects(create(t, { template: 'base', mcp: {}, metadata }), /Failed to start MCP gateway: .*not found/)
  assert.deepEqual(await e2b.Sandbox.list({ query: { metadata: labelled(metadata) } }).nextItems(), [])
})
