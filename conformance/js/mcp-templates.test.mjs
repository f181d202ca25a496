import assert from 'node:assert/strict'
import { test } from 'node:test'

import { openSession } from './mcp-session.mjs'
import { create, e2b } from './support.mjs'
import { ownName } from './target.mjs'

test('a template has the servers that were added to it', async (t) => {
  const name = ownName()
  await e2b.Template.build(e2b.Template().fromTemplate('mcp-gateway').addMcpServer(['time']), name)
  const request = await openSession(await create(t, { template: name, mcp: { time: {} } }))
  assert.ok((await request('tools/list')).tools.some((tool) => tool.name === 'time-get_current_time'))
})
